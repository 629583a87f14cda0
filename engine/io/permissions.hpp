#pragma once

// The permissions of new files, so that a store which several users share stays usable by all of
// them.

#include <sys/types.h>

#include <optional>

#include "io/file.hpp"

namespace ckptdb::engine {

/// The mode, group and owner that a new file should get, so that whoever could use its neighbours
/// can use it too, whatever its creator's umask and user. By default it changes nothing.
class Permissions {
 public:
  Permissions() = default;

  /// Those of `file`. Nothing if it is missing.
  [[nodiscard]] static std::optional<Permissions> like(const Path& file);

  /// For the first files in `folder`: what the umask allows, and all that is needed by those who
  /// may change the folder.
  [[nodiscard]] static Permissions shared_by(const Path& folder);

  /// For a new file or folder. It does what this user and the file system allow, and cannot fail.
  /// Only root gives a file away.
  void give_to(const File& file) const;

 private:
  static constexpr auto kSameOwner = static_cast<uid_t>(-1);
  static constexpr auto kSameGroup = static_cast<gid_t>(-1);

  mode_t kept_ = 0777;  ///< Of the bits that the umask has left.
  mode_t added_ = 0;
  uid_t owner_ = kSameOwner;
  gid_t group_ = kSameGroup;
};

}  // namespace ckptdb::engine
