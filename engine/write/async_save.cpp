#include "write/async_save.hpp"

#include <memory>
#include <utility>

#include "core/fail.hpp"
#include "write/save.hpp"
#include "write/staging_source.hpp"

namespace ckptdb::engine {
namespace {

Parent try_pin_parent(const OpenStore& store, const SaveOptions& options) {
  // An earlier save may be about to create the parent. If not, the writer reports the error.
  Parent parent;
  (void)error_in(has_code<ErrorCode::NotFound>, [&] {
    parent =
        store.is_bucket() ? Parent::pin_and_lease(store, options) : Parent::pin(store, options);
  });
  return parent;
}

SaveOptions without_progress(SaveOptions options) {
  options.progress = nullptr;
  return options;
}

/// What the caller and the writer share.
struct AsyncSave {
  AsyncSave(std::shared_ptr<const OpenStore> folder, const Value& state, const SaveOptions& options,
            std::shared_ptr<StagingPool> pool, std::uint64_t earlier_saves)
      : store(std::move(folder)),
        save(state, without_progress(options)),
        staging(*store, save.options(), save.tensors(),
                {try_pin_parent(*store, options), std::move(pool), earlier_saves}) {}

  SnapshotInfo write(const ChangeQueue::Place& place, const std::function<void()>& last_check) {
    const std::unique_ptr<StagingSource, decltype([](StagingSource* ended) { ended->finish(); })>
        at_end(&staging);
    place.wait_for_earlier();
    staging.wait_to_start();
    store->history->clean_up_if_due(*store);
    const auto before_publishing = [&] {
      staging.wait_for_confirmation();
      if (last_check) {
        last_check();
      }
    };
    const Staged staged{staging, staging.vacated(), before_publishing};
    SnapshotInfo info = save.run(*store, &staged)->info();
    staging.release_reference();
    return info;
  }

  std::shared_ptr<const OpenStore> store;
  Save save;
  StagingSource staging;
};

}  // namespace

std::shared_ptr<Outcome> start_save(const std::shared_ptr<const OpenStore>& store,
                                    ChangeQueue& queue, const Value& state,
                                    const SaveOptions& options, const AsyncOptions& async) {
  auto place = queue.reserve();
  const ChangeQueue::Inside inside(*place);
  const auto job = std::make_shared<AsyncSave>(store, state, options, queue.staging_pool(),
                                               place->count_earlier());
  const auto write = [job, last_check = async.before_publishing](const ChangeQueue::Place& own) {
    return job->write(own, last_check);
  };
  auto outcome = ChangeQueue::start(
      std::move(place),
      {.work = write, .is_seen = async.is_watched, .is_awaited = !async.is_watched});
  try {
    job->staging.capture(options.progress, async);
  } catch (...) {
    outcome->mark_as_seen();
    job->staging.abandon();
    throw;
  }
  return outcome;
}

}  // namespace ckptdb::engine
