#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <future>
#include <memory>

#include "ckptdb/snapshot_info.hpp"

namespace ckptdb::engine {

/// What becomes of a save that runs on a thread of its own. The process waits for it at exit, and
/// if it has failed unseen, says so and exits with status 1. Safe for many threads.
class SaveOutcome {
 public:
  /// Starts `work`, which is destroyed before the outcome is known.
  [[nodiscard]] static std::shared_ptr<SaveOutcome> start(std::function<SnapshotInfo()> work,
                                                          bool is_seen);

  [[nodiscard]] bool is_done() const;
  /// `while_waiting` is as in OpenOptions. Throws InvalidArgument in the child of a fork.
  void wait(const std::function<void()>& while_waiting = {}) const;
  /// The same, for the process that began it.
  void join() const { result_.wait(); }
  /// Once it is done: returns or throws what `work` did, which is then seen.
  SnapshotInfo get();
  /// Once it is done: throws its failure, unless that has been seen.
  void report();
  void overlook() { is_seen_ = true; }

 private:
  static void drain_at_exit();

  pid_t process_ = 0;
  std::shared_future<SnapshotInfo> result_;
  std::atomic<bool> is_seen_ = false;
  std::atomic<bool> has_succeeded_ = false;
};

}  // namespace ckptdb::engine
