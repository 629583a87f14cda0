#include "write/outcome.hpp"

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

using Outcomes = std::vector<std::shared_ptr<Outcome>>;

void finish_at_exit() {
  if (!Outcome::report_all()) {
    (void)std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }
}

/// This process's outcomes that may need waiting for or reporting at exit. The caller holds off
/// forks. The list is never destroyed, since another thread may be saving while the process exits.
Outcomes& outstanding() {
  static Outcomes* outcomes = nullptr;
  static pid_t owner = 0;
  // A child registers the exit handler again, since handlers run last first, and the child may have
  // added handlers that must run after finish_at_exit().
  if (std::exchange(owner, ::getpid()) != ::getpid()) {
    outcomes = new Outcomes();
    (void)std::atexit(finish_at_exit);
  }
  return *outcomes;
}

Outcomes copy_of_outstanding() {
  const auto lock = hold_off_forks();
  return outstanding();
}

}  // namespace

std::shared_ptr<Outcome> Outcome::create(bool is_seen) {
  auto outcome = std::make_shared<Outcome>();
  outcome->process_ = ::getpid();
  outcome->is_seen_ = is_seen;
  const auto lock = hold_off_forks();
  std::erase_if(outstanding(), [](const auto& each) {
    return each->is_done() && (each->is_seen_ || each->has_succeeded_);
  });
  return outstanding().emplace_back(std::move(outcome));
}

void Outcome::set(std::function<SnapshotInfo()> work) {
  try {
    SnapshotInfo info = std::exchange(work, nullptr)();
    has_succeeded_ = true;
    promise_.set_value(std::move(info));
  } catch (...) {
    promise_.set_exception(std::current_exception());
  }
}

bool Outcome::is_done() const {
  return result_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

SnapshotInfo Outcome::get() {
  if (::getpid() != process_) {
    fail(ErrorCode::InvalidArgument, "a save belongs to the process that began it, not to a fork");
  }
  is_seen_ = true;
  return std::shared_future(result_).get();
}

void Outcome::report() {
  if (!is_seen_.exchange(true)) {
    (void)get();
  }
}

void Outcome::wait_for_all() {
  for (const auto& outcome : copy_of_outstanding()) {
    outcome->wait();
  }
}

bool Outcome::report_all() {
  bool is_well = true;
  for (const auto& outcome : copy_of_outstanding()) {
    try {
      outcome->wait();
      outcome->report();
    } catch (const std::exception& error) {
      (void)std::fprintf(stderr, "ckptdb: an asynchronous save failed, and nothing asked: %s\n",
                         error.what());
      is_well = false;
    }
  }
  return is_well;
}

}  // namespace ckptdb::engine
