#include "async/save_outcome.hpp"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "io/fork.hpp"

namespace ckptdb::engine {
namespace {

/// Those that exit may have to deal with. Guarded by hold_off_forks(), and never destroyed. A child
/// keeps its parent's for good, since releasing one would join a thread that it does not have.
std::vector<std::shared_ptr<SaveOutcome>>& unsettled() {
  static auto* const outcomes = new std::vector<std::shared_ptr<SaveOutcome>>();
  return *outcomes;
}

}  // namespace

std::shared_ptr<SaveOutcome> SaveOutcome::start(std::function<SnapshotInfo()> work, bool is_seen) {
  auto outcome = std::make_shared<SaveOutcome>();
  outcome->process_ = ::getpid();
  outcome->is_seen_ = is_seen;

  const auto lock = hold_off_forks();
  // Again in a child, since handlers run last first and it may have added some that this must
  // precede.
  static pid_t registered_by = 0;
  if (std::exchange(registered_by, outcome->process_) != outcome->process_) {
    (void)std::atexit(drain_at_exit);
  }
  std::erase_if(unsettled(), [&](const auto& each) {
    return each->process_ == outcome->process_ && each->is_done() &&
           (each->is_seen_ || each->has_succeeded_);
  });
  unsettled().reserve(unsettled().size() + 1);
  outcome->result_ =
      std::async(std::launch::async, [self = outcome.get(), held = std::move(work)]() mutable {
        SnapshotInfo info = std::exchange(held, nullptr)();
        self->has_succeeded_ = true;
        return info;
      });
  return unsettled().emplace_back(std::move(outcome));
}

bool SaveOutcome::is_done() const {
  return result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void SaveOutcome::wait(const std::function<void()>& while_waiting) const {
  if (::getpid() != process_) {
    fail(ErrorCode::InvalidArgument, "a save belongs to the process that began it, not to a fork");
  }
  while (result_.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    if (while_waiting) {
      while_waiting();
    }
  }
}

SnapshotInfo SaveOutcome::get() {
  is_seen_ = true;
  return std::shared_future(result_).get();
}

void SaveOutcome::report() {
  if (!is_seen_.exchange(true)) {
    (void)get();
  }
}

void SaveOutcome::drain_at_exit() {
  auto lock = hold_off_forks();
  const auto outcomes = unsettled();
  lock.unlock();
  bool has_failed = false;
  for (const auto& outcome : outcomes) {
    try {
      if (outcome->process_ == ::getpid()) {
        outcome->wait();
        outcome->report();
      }
    } catch (const std::exception& error) {
      (void)std::fprintf(stderr, "ckptdb: an asynchronous save failed: %s\n", error.what());
      has_failed = true;
    }
  }
  if (has_failed) {
    (void)std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }
}

}  // namespace ckptdb::engine
