#pragma once

// The permissions of new files, so that a store which several users share stays usable by all of
// them.

#include <sys/types.h>

#include <optional>

#include "io/file.hpp"

namespace ckptdb::engine {

/// The mode, group and owner that a new file should get, whatever its creator's umask and user. A
/// default-constructed Permissions changes nothing.
class Permissions {
 public:
  Permissions() = default;

  /// The permissions of `file`. Nothing if the file is missing.
  [[nodiscard]] static std::optional<Permissions> like(const Path& file);

  /// For the first files in `folder`: what the umask allows, plus read and write access for the
  /// users who may change the folder.
  [[nodiscard]] static Permissions shared_by(const Path& folder);

  /// Applies these permissions to a new file or folder, as far as this user and the file system
  /// allow. Never fails. Only root changes a file's owner.
  void give_to(const File& file) const;

 private:
  static constexpr auto kSameOwner = static_cast<uid_t>(-1);
  static constexpr auto kSameGroup = static_cast<gid_t>(-1);

  mode_t kept_ = 0777;  ///< A mask on the mode bits that the umask has left.
  mode_t added_ = 0;
  uid_t owner_ = kSameOwner;
  gid_t group_ = kSameGroup;
};

}  // namespace ckptdb::engine
