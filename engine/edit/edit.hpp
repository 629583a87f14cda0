#pragma once

// An edit changes a snapshot in place through private mappings, and commits only the pages that
// were written. A commit fails with Conflict if the branch has moved, and after any failure the
// edit is as it was.

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "edit/edited_state.hpp"
#include "history/history.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// Where an edit starts, and the branch that it expects to find unmoved when it commits.
struct EditBranch {
  std::string name;
  std::optional<SnapshotId> start;
  std::optional<SnapshotId> head;  ///< `start`, or nothing for a branch that is not there yet.

  /// Throws NotFound, or Conflict if the options would edit anything but a head in place.
  [[nodiscard]] static EditBranch choose(const History& history, const EditOptions& options);

  /// Throws Conflict if the branch has moved.
  void check(const History& history) const;
};

/// A line of commits on one branch, each made from what was changed in place since the last.
/// Safe for many threads.
class Edit {
 public:
  /// What an edit holds for as long as it is open.
  struct Open {
    EditBranch branch;
    Pin base;  ///< The last commit, or where it started. Null if that was nowhere.
    EditedState state;
    Properties properties;
  };

  Edit(StoreFolder store, const EditOptions& options);

  /// Runs `work` on it alone. Throws InvalidArgument once it is closed, or in a forked child.
  template <typename Work>
  auto with_open(const Work& work) {
    check_process();
    const std::scoped_lock lock(mutex_);
    return work(checked_open());
  }

  /// Nothing if nothing has changed, unless `always`.
  std::optional<SnapshotInfo> commit(const CommitOptions& options, bool always);

  void close();

 private:
  void check_process() const;
  Open& checked_open();

  StoreFolder store_;
  std::uint64_t budget_;
  pid_t process_;
  std::mutex mutex_;
  std::unique_ptr<Open> open_;
};

}  // namespace ckptdb::engine
