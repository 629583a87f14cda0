#pragma once

// An export is written to a hidden folder on the destination's file system, and renamed into place
// when complete. A failed export is removed with that folder. Only a stream is written directly.

#include <cstdint>
#include <vector>

#include "common/progress_meter.hpp"
#include "common/stream_file.hpp"

namespace ckptdb::formats {

inline constexpr std::string_view kStandardOutput = "/dev/stdout";

/// Whether it is to be written to and not replaced: a FIFO, a device, or a name for a descriptor.
[[nodiscard]] bool is_stream(const Path& path);

class Staging {
 public:
  enum class Target : std::uint8_t {
    File,    ///< One file, which may replace `destination`.
    Files,   ///< Several files beside `destination`, which is one of them or their prefix.
    Folder,  ///< `destination` itself, which must be missing or hold only hidden files.
  };

  Staging(const Path& destination, Target target);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// `name` is relative, and may have folders. The caller syncs the file. A stream goes on
  /// reporting to `meter` while it waits for its reader, so that the export can be stopped.
  [[nodiscard]] StreamFile create(const Path& name, ProgressMeter* meter = nullptr);

  /// Renames the files into place in the order that they were created, or a new folder at once.
  void publish();

 private:
  Path folder_;
  bool is_whole_folder_;
  bool makes_folder_;
  Path hidden_;  ///< Empty for a stream.
  Path content_;
  std::vector<Path> entries_;
};

}  // namespace ckptdb::formats
