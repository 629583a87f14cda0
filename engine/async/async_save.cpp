#include "async/async_save.hpp"

#include <algorithm>
#include <utility>

#include "async/capture.hpp"
#include "core/machine.hpp"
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
            const SaveOptions& options, std::uint64_t earlier_saves)
      : store(std::move(folder)),
        save(state, without_progress(options)),
        capture(*store, save, earlier_saves) {}

  SnapshotInfo write(const ChangeQueue::Place& place) {
    const auto finish = [&](Capture* ended) {
      ended->finish();
      place.staging_pool()->trim();
    };
    const std::unique_ptr<Capture, decltype(finish)> at_end(&capture, finish);
    place.wait_for_turn();
    capture.wait_to_start();
    clean_up_if_due(*store);
    const Captured captured{
        .take_staged = [&](const Box& box,
                           std::uint64_t table) { return capture.take(box, table); },
        .to_vacate = capture.vacated(),
        .before_publishing = [&] { capture.wait_for_confirmation(); }};
    return save.commit(*store, &captured);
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

/// One copy of the state in all, and for a save that is alone also what its chunks waste. Past half
/// of the memory that is free, the caller waits for the disk rather than be killed for lack of it.
std::uint64_t default_budget(std::uint64_t state_bytes, bool is_alone, StagingPool& pool) {
  const std::uint64_t spare = kSpareChunks * StagingPool::kChunkSize;
  const std::uint64_t wanted = is_alone ? UINT64_MAX : state_bytes + spare;
  return state_bytes <= spare ? wanted : std::min(wanted, (pool.size() + free_memory()) / 2);
}

}  // namespace

std::shared_ptr<Outcome> start_save(const std::shared_ptr<const StoreFolder>& store,
                                    ChangeQueue& queue, const Value& state,
                                    const SaveOptions& options, const AsyncOptions& async) {
  auto place = queue.reserve();
  const ChangeQueue::Inside inside(*place);
  const std::shared_ptr<StagingPool> pool = place->staging_pool();
  const std::uint64_t earlier = place->count_earlier();
  const auto job = std::make_shared<AsyncSave>(store, state, options, earlier);
  const std::uint64_t budget = store->options.staging_budget
                                   ? *store->options.staging_budget
                                   : default_budget(job->size(), earlier == 0, *pool);
  auto outcome = ChangeQueue::start(
      std::move(place), {.work = [job](const ChangeQueue::Place& own) { return job->write(own); },
                         .is_seen = async.is_watched,
                         .is_awaited = !async.is_watched});
  try {
    job->capture.run(*pool, budget, options.progress);
    if (async.once_captured) {
      async.once_captured();
    }
  } catch (...) {
    outcome->mark_as_seen();
    job->capture.abandon();
    throw;
  }
  job->capture.confirm();
  return outcome;
}

}  // namespace ckptdb::engine
