#pragma once

// The locks on bytes of a store's lock file. Only writers take them, the kernel releases them when
// a process dies, and a forked child never keeps them.

#include <string_view>
#include <utility>

#include "history/store_folder.hpp"
#include "io/fork.hpp"

namespace ckptdb::engine {

/// Whether `error` says that the file system has no locks at all.
[[nodiscard]] bool means_no_locks(const Error& error);

/// Guards one short change to the index and the catalog. Each has a descriptor of its own, so
/// threads exclude one another just as processes do.
class StoreLock {
 public:
  /// Waits as the store's options say.
  [[nodiscard]] static StoreLock exclusive(const StoreFolder& store);

  /// Throws as that would if this user or this file system cannot take it, and takes nothing.
  static void check_available(const StoreFolder& store);

  /// Whether anyone has that lock now. It takes none, and needs no permission to write.
  [[nodiscard]] static bool is_held(const StoreFolder& store);

  /// Not the store's lock, but a turn that one compaction or incoming copy has at a time. Saves and
  /// readers take no notice of it. It waits for as long as it takes.
  [[nodiscard]] static StoreLock for_rewriting(const StoreFolder& store);

  /// Nor is this. Clean-up holds it shared until its last unlink, and a pull, which may bring back
  /// a segment that was garbage, exclusively. It comes before the store's lock, and waits as that
  /// does.
  [[nodiscard]] static StoreLock for_garbage(const StoreFolder& store, LockMode mode);

  /// Nor is this: a lock on one branch's name, of which only other such locks take notice. Throws
  /// Conflict if it is held.
  [[nodiscard]] static StoreLock for_branch(const StoreFolder& store, std::string_view branch);

 private:
  explicit StoreLock(UninheritedFile file) : file_(std::move(file)) {}

  UninheritedFile file_;
};

}  // namespace ckptdb::engine
