#include "async/capture.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/fail.hpp"
#include "core/workers.hpp"

namespace ckptdb::engine {
namespace {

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

}  // namespace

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
  const Base base = reference_.base_for(
      options_, {scrub_turns_.first, scrub_turns_.count, /*through_cache=*/true});
  vacated_ = base.vacated();
  SegmentFiles files(store_, SegmentFiles::Pattern::Scattered);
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
void Capture::stage_as_room_appears(const Base& base, StagingPool& pool, std::uint64_t budget) {
  SegmentFiles files(store_, SegmentFiles::Pattern::Scattered);
  Stager stager(base, scrub_turns_, files, {pool, budget});
  for (auto table = tables_.rbegin(); table != tables_.rend(); ++table) {
    const auto is_settled = [&] {
      return table->holder == Holder::Writer || phase_ == Phase::Finished;
    };
    while (!(pool.has_room(table->job.range().size, budget) && try_stage(*table, stager)) &&
           !wait_briefly(is_settled)) {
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

}  // namespace ckptdb::engine
