#include "write/async_save.hpp"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "codec/stream_copy.hpp"
#include "core/fail.hpp"
#include "core/machine.hpp"
#include "core/strided_copy.hpp"
#include "core/word_size.hpp"
#include "core/workers.hpp"
#include "history/clean_up.hpp"
#include "io/buffer.hpp"
#include "read/page_reader.hpp"
#include "write/save.hpp"
#include "write/staged_table.hpp"
#include "write/staging_pool.hpp"
#include "write/table_writer.hpp"

namespace ckptdb::engine {
namespace {

/// Copies the pages that differ from those of `base`, for one thread. It also copies those that the
/// writer may scrub, since the caller's memory will be gone if one fails.
class Stager {
 public:
  Stager(const ParentPages& base, ScrubTurns turns, OpenSegments& files, StagingArena arena)
      : base_(base), turns_(turns), reader_(files), arena_(std::move(arena)) {}

  /// Nothing if there is no room for them.
  [[nodiscard]] std::optional<StagedTable> try_stage(const TableJob& job);

 private:
  [[nodiscard]] std::vector<Page> earlier_pages(const TableJob& job);
  [[nodiscard]] bool is_stored(const TableJob& job, ByteView bytes, const Page& earlier) const;

  const ParentPages& base_;
  ScrubTurns turns_;
  PageReader reader_;
  StagingArena arena_;
  Buffer gathered_;
};

void stream_page(ByteView page, std::byte* to) {
  const std::uint64_t lines = round_down(page.size(), kCacheLine);
  stream_lines(page.first(lines), to);
  std::ranges::copy(page.subspan(lines), to + lines);
  finish_streaming();
}

std::optional<StagedTable> Stager::try_stage(const TableJob& job) {
  const Tensor& source = *job.target->source;
  const auto plain = plain_bytes(source);
  std::vector<Page> earlier = earlier_pages(job);
  StagedTable staged(job.paging().pages_in(job.table));
  for (std::size_t at = 0; at < staged.size(); ++at) {
    const auto [offset, size] = job.paging().page_range(job.table, at);
    if (!plain) {
      gather(source, offset, gathered_.take(size));
    }
    const ByteView bytes = plain ? plain->subspan(offset, size) : gathered_.take(size);
    if (at < earlier.size() && is_stored(job, bytes, earlier[at])) {
      staged[at].stored = std::move(earlier[at]);
    } else if (const auto copy = arena_.try_take(size)) {
      stream_page(bytes, copy.get());
      staged[at].copy = copy;
    } else {
      return std::nullopt;
    }
  }
  return staged;
}

std::vector<Page> Stager::earlier_pages(const TableJob& job) {
  std::vector<Page> pages;
  const Box* box = base_.find_box(job.target->name, *job.target->box);
  if (box != nullptr && job.table < box->tables.size()) {
    (void)damage_in([&] { pages = reader_.pages_of(*box, job.table); });
  }
  return pages;
}

/// The sample comes first, so that a page which has changed throughout costs only its copy.
bool Stager::is_stored(const TableJob& job, ByteView bytes, const Page& earlier) const {
  return sample_of(bytes, word_size(job.target->dtype)) == earlier.sample &&
         base_.can_keep(earlier) && !turns_.cover(earlier) && hash_of(bytes) == earlier.hash;
}

/// Hands one save's bytes from the thread that called it to the thread that writes it.
///
/// The caller stages each table that there is room for, and the writer reads any other from the
/// source while the caller waits. So the writer never waits for room, and no budget can deadlock.
class Capture {
 public:
  /// `save` must outlive this. Up to `earlier_saves` may commit before it does.
  Capture(const StoreFolder& store, const Save& save, std::uint64_t earlier_saves);

  // For the caller.

  /// Returns once the writer needs nothing more from the caller's memory, or has failed.
  void run(StagingPool& pool, std::uint64_t budget, const Progress& progress);
  /// Lets the snapshot be published.
  void confirm();
  /// Stops the writer, and returns once it has let go of the caller's memory.
  void abandon();

  // For the writer. All but finish() throw once the save is abandoned.

  /// Until the caller has done what it can alone, since the two would compete for the processor.
  void wait_to_start();
  /// Once it has started: as Captured::to_vacate.
  [[nodiscard]] const std::set<SegmentId>& vacated() const { return vacated_; }
  /// As TakeStaged.
  [[nodiscard]] std::shared_ptr<const StagedTable> take(const Box& box, std::uint64_t table);
  void wait_for_confirmation();
  void finish();

 private:
  enum class Phase : std::uint8_t { Staging, Writing, Confirmed, Abandoned, Finished };
  enum class Holder : std::uint8_t { Nobody, Caller, Writer };

  struct Table {
    TableJob job;
    Holder holder = Holder::Nobody;
    StagedTable staged{};
  };

  /// Whether the caller is done with it, one way or the other.
  bool try_stage(Table& table, Stager& stager);
  void stage_as_room_appears(const ParentPages& base, StagingPool& pool, std::uint64_t budget);
  void enter(Phase phase);
  template <typename Condition>
  void wait_as_writer(std::unique_lock<std::mutex>& lock, const Condition& condition);
  /// Whether the condition came true within a moment.
  template <typename Condition>
  bool wait_briefly(const Condition& condition);

  const StoreFolder& store_;
  const SaveOptions& options_;
  Parent reference_;        ///< Has the pages that were not copied.
  ScrubTurns scrub_turns_;  ///< Any that the save may get.
  std::set<SegmentId> vacated_;
  std::vector<Table> tables_;
  std::unordered_map<const Box*, std::size_t> first_tables_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Phase phase_ = Phase::Staging;
  std::uint64_t reading_source_ = 0;     ///< Tables that the writer is reading where they lie.
  std::uint64_t holding_up_caller_ = 0;  ///< Those of them that are not stable.
};

bool is_stable(const Tensor& tensor) {
  const auto* memory = std::get_if<Memory>(&tensor.data);
  return memory != nullptr && memory->stable;
}

Parent try_pin_parent(const StoreFolder& store, const SaveOptions& options) {
  try {
    return Parent::pin(store, options);
  } catch (const Error& error) {
    // An earlier save may be about to make it. If not, the writer will say so.
    if (error.code() != ErrorCode::NotFound) {
      throw;
    }
    return {};
  }
}

Capture::Capture(const StoreFolder& store, const Save& save, std::uint64_t earlier_saves)
    : store_(store),
      options_(save.options()),
      reference_(try_pin_parent(store, options_)),
      scrub_turns_{reference_.scrub_turn, earlier_saves + 1} {
  for (const BoxToWrite& target : save.boxes()) {
    if (!is_stable(*target.source)) {
      first_tables_.emplace(target.box, tables_.size());
      for (std::uint64_t table = 0; table < target.box->tables.size(); ++table) {
        tables_.push_back({{&target, table}});
      }
    }
  }
}

template <typename Condition>
void Capture::wait_as_writer(std::unique_lock<std::mutex>& lock, const Condition& condition) {
  changed_.wait(lock, [&] { return phase_ == Phase::Abandoned || condition(); });
  if (phase_ == Phase::Abandoned) {
    fail(ErrorCode::Conflict, "the save was abandoned");
  }
}

template <typename Condition>
bool Capture::wait_briefly(const Condition& condition) {
  if (std::unique_lock lock(mutex_);
      changed_.wait_for(lock, std::chrono::milliseconds(5), condition)) {
    return true;
  }
  if (store_.options.while_waiting) {
    store_.options.while_waiting();
  }
  return false;
}

void Capture::run(StagingPool& pool, std::uint64_t budget, const Progress& progress) {
  // Footers are checked now, since the writer would need every page of a segment that fails. What
  // the page cache has, the writer can read too, so the caller need not wait for the disk.
  const ParentPages base = reference_.base_for(
      options_, {scrub_turns_.first, scrub_turns_.count, /*through_cache=*/true});
  vacated_ = base.vacated();
  OpenSegments files(store_, OpenSegments::Pattern::Scattered);
  std::vector<std::uint64_t> job_bytes;
  for (const Table& table : tables_) {
    job_bytes.push_back(table.job.range().size);
  }
  Workers workers(store_.options.threads, progress);
  workers.run(job_bytes, [&](Batch batch) {
    Stager stager(base, scrub_turns_, files, {pool, budget});
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      try_stage(tables_[at], stager);
      workers.finished(job_bytes[at]);
    }
  });
  enter(Phase::Writing);
  stage_as_room_appears(base, pool, budget);
  while (!wait_briefly([&] { return holding_up_caller_ == 0; })) {
  }
}

/// From the far end, which the writer comes to last.
void Capture::stage_as_room_appears(const ParentPages& base, StagingPool& pool,
                                    std::uint64_t budget) {
  OpenSegments files(store_, OpenSegments::Pattern::Scattered);
  Stager stager(base, scrub_turns_, files, {pool, budget});
  for (auto table = tables_.rbegin(); table != tables_.rend(); ++table) {
    const auto is_taken = [&] {
      return table->holder == Holder::Writer || phase_ == Phase::Finished;
    };
    while (!(pool.has_room(table->job.range().size, budget) && try_stage(*table, stager)) &&
           !wait_briefly(is_taken)) {
    }
  }
}

bool Capture::try_stage(Table& table, Stager& stager) {
  std::unique_lock lock(mutex_);
  if (table.holder != Holder::Nobody) {
    return true;
  }
  table.holder = Holder::Caller;
  lock.unlock();
  auto staged = stager.try_stage(table.job);
  lock.lock();
  table.holder = staged ? Holder::Writer : Holder::Nobody;
  if (staged) {
    table.staged = std::move(*staged);
  }
  changed_.notify_all();
  return table.holder == Holder::Writer;
}

void Capture::confirm() { enter(Phase::Confirmed); }

void Capture::abandon() {
  enter(Phase::Abandoned);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return reading_source_ == 0; });
}

void Capture::wait_to_start() {
  std::unique_lock lock(mutex_);
  wait_as_writer(lock, [&] { return phase_ != Phase::Staging; });
}

std::shared_ptr<const StagedTable> Capture::take(const Box& box, std::uint64_t table) {
  const auto first = first_tables_.find(&box);
  Table* taken = first == first_tables_.end() ? nullptr : &tables_[first->second + table];
  std::unique_lock lock(mutex_);
  wait_as_writer(lock, [&] { return taken == nullptr || taken->holder != Holder::Caller; });
  if (taken != nullptr && std::exchange(taken->holder, Holder::Writer) == Holder::Writer) {
    return std::make_shared<const StagedTable>(std::move(taken->staged));
  }
  // Stable memory is counted too, since the caller may free it after abandoning the save.
  const bool holds_up_caller = taken != nullptr;
  ++reading_source_;
  holding_up_caller_ += holds_up_caller ? 1 : 0;
  lock.unlock();
  return {nullptr, [this, holds_up_caller](const StagedTable* /*none*/) {
            const std::scoped_lock held(mutex_);
            --reading_source_;
            holding_up_caller_ -= holds_up_caller ? 1 : 0;
            changed_.notify_all();
          }};
}

void Capture::wait_for_confirmation() {
  std::unique_lock lock(mutex_);
  wait_as_writer(lock, [&] { return phase_ == Phase::Confirmed; });
}

void Capture::finish() { enter(Phase::Finished); }

void Capture::enter(Phase phase) {
  const std::scoped_lock lock(mutex_);
  phase_ = std::max(phase_, phase);
  changed_.notify_all();
}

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
