#pragma once

// The results of background changes. No failure is lost: it is reported to the change's caller, by
// the next change, or at the exit of the process.

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <future>
#include <memory>

#include "ckptdb/snapshot_info.hpp"

namespace ckptdb::engine {

/// The result of one background change. The process waits for the change at exit, and if it has
/// failed unseen, says so and exits with status 1. Safe for many threads.
class Outcome {
 public:
  /// The caller must see that set() is then called.
  [[nodiscard]] static std::shared_ptr<Outcome> create(bool is_seen);

  /// Runs `work`, destroys it, and only then makes its result or exception visible.
  void set(std::function<SnapshotInfo()> work);

  [[nodiscard]] bool is_done() const;
  /// Only for the process that created this Outcome.
  void wait() const { result_.wait(); }
  /// Waits, returns or throws what `work` did, and marks the outcome as seen. Throws
  /// InvalidArgument in the child of a fork.
  SnapshotInfo get();
  /// Throws the change's failure, unless that has been seen. Call it once is_done().
  void report();
  void mark_as_seen() { is_seen_ = true; }

  /// Waits for all the background changes that this process has begun so far.
  static void wait_for_all();
  /// As wait_for_all(), and prints the unseen failures. Returns whether there were none.
  [[nodiscard]] static bool report_all();

 private:
  pid_t process_ = 0;
  std::promise<SnapshotInfo> promise_;
  std::shared_future<SnapshotInfo> result_ = promise_.get_future();
  std::atomic<bool> is_seen_ = false;
  std::atomic<bool> has_succeeded_ = false;
};

}  // namespace ckptdb::engine
