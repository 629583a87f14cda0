#pragma once

#include <cstdint>
#include <vector>

#include "common/stream_file.hpp"

namespace ckptdb::formats {

/// A hidden folder on the destination's own file system, where an export is written before it is
/// renamed into place. Whatever has not been published is removed with it.
class Staging {
 public:
  enum class Target : std::uint8_t {
    Files,   ///< Files that go into `folder`, beside whatever it holds.
    Folder,  ///< `folder` itself, which must be missing or empty.
  };

  Staging(const Path& folder, Target target);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// `name` is relative, and may have folders. The caller syncs the file.
  [[nodiscard]] StreamFile create(const Path& name);

  /// Renames the files into place in the order that they were created, or a new folder at once.
  void publish();

 private:
  Path folder_;
  bool makes_folder_;
  Path hidden_;
  Path content_;
  std::vector<Path> entries_;
};

}  // namespace ckptdb::formats
