#pragma once

// Making a folder appear whole or not at all.

#include "io/fork.hpp"
#include "io/permissions.hpp"

namespace ckptdb::engine {

/// The folder is filled under a hidden name, and then takes its real name in one step. The owner
/// holds a lock, so the next draft in the same parent folder can remove a dead owner's draft.
class DraftFolder {
 public:
  /// The parent of `destination` must exist.
  DraftFolder(Path destination, const Permissions& permissions);
  DraftFolder(const DraftFolder&) = delete;
  DraftFolder& operator=(const DraftFolder&) = delete;
  /// Removes the draft, or after publish() the folder that the draft replaced.
  ~DraftFolder();

  /// The folder to fill. The caller syncs what it puts there.
  [[nodiscard]] Path path() const;

  /// Durably replaces whatever is at the destination. Where the file system cannot exchange two
  /// names, there is a moment at which the destination is missing.
  void publish() const;

 private:
  [[nodiscard]] UninheritedFile create(const Permissions& permissions);

  Path destination_;
  Path holder_;  ///< The hidden folder that holds the lock file and the draft.
  UninheritedFile lock_;
};

}  // namespace ckptdb::engine
