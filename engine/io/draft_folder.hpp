#pragma once

// Making a folder appear whole or not at all.

#include "io/fork.hpp"
#include "io/permissions.hpp"

namespace ckptdb::engine {

/// A folder that is filled under a hidden name, and then takes its real name in one step. Its owner
/// holds a lock on it, so the next draft in the same parent folder removes what a dead one left.
class DraftFolder {
 public:
  /// The parent of `destination` must exist.
  DraftFolder(Path destination, const Permissions& permissions);
  DraftFolder(const DraftFolder&) = delete;
  DraftFolder& operator=(const DraftFolder&) = delete;
  /// Removes the draft, or after publish() what it has replaced.
  ~DraftFolder();

  /// The folder to fill. The caller syncs what it puts there.
  [[nodiscard]] Path path() const;

  /// Durably replaces whatever is at the destination. Where the file system cannot exchange two
  /// names, there is a moment at which the destination is missing.
  void publish() const;

 private:
  [[nodiscard]] UninheritedFile create(const Permissions& permissions);

  Path destination_;
  Path holder_;  ///< Has the lock file, and the draft beside it.
  UninheritedFile lock_;
};

}  // namespace ckptdb::engine
