#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <optional>

#include "edit/branch_claim.hpp"
#include "edit/edited_state.hpp"

namespace ckptdb::engine {

/// A line of commits on one branch, each made from what was changed in place since the last.
/// Safe for many threads.
class Edit {
 public:
  /// What an edit holds for as long as it is open.
  struct Open {
    BranchClaim claim;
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
