#pragma once

// The results of background changes. No failure is lost: its owner, the next change or the exit of
// the process reports it.

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <future>
#include <memory>

#include "ckptdb/snapshot_info.hpp"

namespace ckptdb::engine {

/// What becomes of a change that runs in the background. The process waits for it at exit, and if
/// it has failed unseen, says so and exits with status 1. Safe for many threads.
class Outcome {
 public:
  /// Someone must then call set().
  [[nodiscard]] static std::shared_ptr<Outcome> create(bool is_seen);

  /// Runs `work`, destroys it, and then makes known what it returned or threw.
  void set(std::function<SnapshotInfo()> work);

  [[nodiscard]] bool is_done() const;
  /// Only for the process that created it.
  void wait() const { result_.wait(); }
  /// Waits, and returns or throws what `work` did, which is then seen. Throws InvalidArgument in
  /// the child of a fork.
  SnapshotInfo get();
  /// Once it is done: throws its failure, unless that has been seen.
  void report();
  void mark_as_seen() { is_seen_ = true; }

  /// Waits for all that this process has begun so far.
  static void wait_for_all();
  /// The same, and prints the failures that have not been seen. Returns whether there were none.
  [[nodiscard]] static bool report_all();

 private:
  pid_t process_ = 0;
  std::promise<SnapshotInfo> promise_;
  std::shared_future<SnapshotInfo> result_ = promise_.get_future();
  std::atomic<bool> is_seen_ = false;
  std::atomic<bool> has_succeeded_ = false;
};

}  // namespace ckptdb::engine
