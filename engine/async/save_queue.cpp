#include "async/save_queue.hpp"

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <limits>
#include <mutex>
#include <utility>

#include "async/capture.hpp"
#include "io/fork.hpp"
#include "maintenance/clean_up.hpp"

namespace ckptdb::engine {
namespace {

/// Beyond one copy of the state, so that small saves need not wait for one another's chunks.
constexpr std::uint64_t kSpareChunks = 16;

SaveOptions without_progress(SaveOptions options) {
  options.progress = nullptr;
  return options;
}

/// What the caller and the writer share.
struct AsyncSave {
  AsyncSave(std::shared_ptr<const StoreFolder> folder, const Value& state,
            const SaveOptions& options)
      : store(std::move(folder)), save(state, without_progress(options)), capture(*store, save) {}

  SnapshotInfo write(const std::shared_ptr<SaveOutcome>& earlier, StagingPool& pool) {
    const auto finish = [&](Capture* ended) {
      ended->finish();
      pool.trim();
    };
    const std::unique_ptr<Capture, decltype(finish)> at_end(&capture, finish);
    if (earlier) {
      earlier->wait();
    }
    capture.wait_to_start();
    clean_up_if_due(*store);
    return save.commit(
        *store, [&](const Box& box, std::uint64_t table) { return capture.take(box, table); },
        [&] { capture.wait_for_confirmation(); });
  }

  [[nodiscard]] std::uint64_t size() const {
    std::uint64_t bytes = 0;
    for (const BoxToWrite& target : save.boxes()) {
      bytes += target.box->paging.bytes;
    }
    return bytes;
  }

  std::shared_ptr<const StoreFolder> store;
  Save save;
  Capture capture;
};

}  // namespace

struct SaveQueue::Line {
  std::shared_ptr<StagingPool> pool = std::make_shared<StagingPool>();
  std::mutex mutex;
  /// Oldest first. They end in that order, and leave once they have been reported.
  std::deque<std::shared_ptr<SaveOutcome>> outcomes;

  /// Null if there are not so many. The last is the first from the end.
  [[nodiscard]] std::shared_ptr<SaveOutcome> unfinished_from_end(std::size_t place) const {
    const auto outcome = place <= outcomes.size() ? outcomes[outcomes.size() - place] : nullptr;
    return outcome && !outcome->is_done() ? outcome : nullptr;
  }

  /// Returns, holding the mutex, once fewer than `count` are unfinished.
  std::unique_lock<std::mutex> wait_for_fewer(std::size_t count, const OpenOptions& options) {
    std::unique_lock lock(mutex);
    while (const auto outcome = unfinished_from_end(count)) {
      lock.unlock();
      outcome->wait(options.while_waiting);
      lock.lock();
    }
    return lock;
  }

  /// The caller holds the mutex.
  void report() {
    while (!outcomes.empty() && outcomes.front()->is_done()) {
      const auto outcome = std::move(outcomes.front());
      outcomes.pop_front();
      outcome->report();
    }
  }
};

SaveQueue::SaveQueue(std::shared_ptr<const StoreFolder> store)
    : store_(std::move(store)), process_(::getpid()), line_(std::make_unique<Line>()) {}

SaveQueue::~SaveQueue() {
  if (::getpid() != process_) {
    (void)line_.release();
  } else if (!line_->outcomes.empty()) {
    line_->outcomes.back()->join();
  }
}

SaveQueue::Line& SaveQueue::line() {
  const auto lock = hold_off_forks();
  if (::getpid() != process_) {
    // The parent's threads may have been in the middle of changing it.
    (void)std::exchange(line_, std::make_unique<Line>()).release();
    process_ = ::getpid();
  }
  return *line_;
}

std::shared_ptr<SaveOutcome> SaveQueue::add(const Value& state, const SaveOptions& options,
                                            const AsyncOptions& async) {
  const OpenOptions& limits = store_->options;
  const std::size_t in_flight = std::max(limits.saves_in_flight, 1U);
  Line& own = line();
  // Also before the capture is planned, so that it compares with as late a snapshot as it can.
  own.wait_for_fewer(in_flight, limits).unlock();
  const auto job = std::make_shared<AsyncSave>(store_, state, options);

  auto lock = own.wait_for_fewer(in_flight, limits);
  own.report();
  const auto earlier = own.unfinished_from_end(1);
  auto outcome = own.outcomes.emplace_back(SaveOutcome::start(
      [job, earlier, pool = own.pool] { return job->write(earlier, *pool); }, async.is_watched));
  lock.unlock();

  // One copy of the state in all. A save that is alone also gets what its chunks waste.
  const std::uint64_t budget =
      limits.staging_budget.value_or(earlier ? job->size() + kSpareChunks * StagingPool::kChunkSize
                                             : std::numeric_limits<std::uint64_t>::max());
  try {
    job->capture.run(*own.pool, budget, options.progress);
    if (async.once_captured) {
      async.once_captured();
    }
  } catch (...) {
    outcome->overlook();
    job->capture.abandon();
    throw;
  }
  job->capture.confirm();
  return outcome;
}

void SaveQueue::report() {
  Line& own = line();
  const std::scoped_lock lock(own.mutex);
  own.report();
}

void SaveQueue::flush() {
  Line& own = line();
  std::unique_lock lock(own.mutex);
  const auto last = own.unfinished_from_end(1);
  lock.unlock();
  if (last) {
    last->wait(store_->options.while_waiting);
  }
  report();
}

}  // namespace ckptdb::engine
