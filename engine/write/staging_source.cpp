#include "write/staging_source.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/fail.hpp"
#include "core/machine.hpp"
#include "core/workers.hpp"
#include "device/gather.hpp"

namespace ckptdb::engine {
namespace {

bool has_flag(const Tensor& tensor, bool Memory::*flag) {
  const auto* memory = std::get_if<Memory>(&tensor.data);
  return memory != nullptr && memory->*flag;
}

bool is_late(const TensorToSave& each) { return has_flag(*each.tensor, &Memory::late); }

PartKey key_of(std::span<const TensorToSave> tensors, const std::vector<bool>& chosen) {
  PartKey key;
  for (std::size_t at = 0; at < tensors.size(); ++at) {
    if (chosen[at]) {
      key.add(tensors[at].record->name(), tensors[at].box());
    }
  }
  return key;
}

}  // namespace

StagingSource::StagingSource(const OpenStore& store, const SaveOptions& options,
                             std::span<TensorToSave> tensors, Setting setting)
    : store_(store),
      options_(options),
      tensors_(tensors),
      setting_(std::move(setting)),
      scrub_turns_{setting_.reference.scrub_turn, setting_.earlier_saves + 1} {}

template <typename Condition>
void StagingSource::wait_as_writer(std::unique_lock<std::mutex>& lock, const Condition& condition) {
  changed_.wait(lock, [&] { return phase_ == Phase::Abandoned || condition(); });
  if (phase_ == Phase::Abandoned) {
    fail(ErrorCode::Conflict, "the save was abandoned");
  }
}

template <typename Condition>
bool StagingSource::wait_briefly(const Condition& condition) {
  if (std::unique_lock lock(mutex_);
      changed_.wait_for(lock, std::chrono::milliseconds(5), condition)) {
    return true;
  }
  allow_interruption(store_.options);
  return false;
}

void StagingSource::capture(const Progress& progress, const AsyncOptions& async,
                            const std::optional<std::vector<bool>>& chosen) {
  const std::size_t prompt = list_tables(chosen);
  budget_ = budget();
  // Footers are checked now, since the writer would need every page of a segment that fails. The
  // check may use the page cache, as the writer can, so the caller need not wait for the disk.
  const ParentPages parent = setting_.reference.pages_for(
      options_, {scrub_turns_.first, scrub_turns_.count, /*through_cache=*/true},
      {.part = chosen ? std::optional(key_of(tensors_, *chosen)) : std::nullopt});
  vacated_ = parent.vacated();
  OpenSegments files(store_, ReadPattern::Scattered);

  const auto first = std::span(tables_).first(async.once_only_late_is_left ? prompt : 0);
  if (async.once_only_late_is_left) {
    hash_on_devices(tensors_, [](const TensorToSave& each) { return !is_late(each); });
    stage_what_fits(first, parent, files, progress);
    if (std::ranges::count(first, Owner::Nobody, &Table::owner) == 0) {
      async.once_only_late_is_left();
    }
  }
  hash_on_devices(tensors_);
  stage_what_fits(std::span(tables_).subspan(first.size()), parent, files, progress);
  enter(Phase::Writing);
  stage_as_room_appears(parent, files);
  while (!wait_briefly([&] { return holding_up_caller_ == 0; })) {
  }
  if (async.once_captured) {
    async.once_captured();
  }
  enter(Phase::Confirmed);
}

void StagingSource::abandon() {
  enter(Phase::Abandoned);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return reading_source_ == 0; });
}

std::size_t StagingSource::list_tables(const std::optional<std::vector<bool>>& chosen) {
  std::size_t prompt = 0;
  for (const bool lists_late : {false, true}) {
    prompt = tables_.size();
    for (std::size_t at = 0; at < tensors_.size(); ++at) {
      const TensorToSave& each = tensors_[at];
      if (is_late(each) != lists_late) {
        continue;
      }
      Origin origin{&each, TensorSource(each)};
      if (!has_flag(*each.tensor, &Memory::stable) && (!chosen || (*chosen)[at])) {
        origin.first_table = tables_.size();
        for (std::uint64_t table = 0; table < each.box().tables.size(); ++table) {
          tables_.push_back({{each.record, &each.box(), table}, &each});
        }
      }
      origins_.emplace(&each.box(), std::move(origin));
    }
  }
  return prompt;
}

/// By default one copy of the state in all, and for a lone save also what its chunks waste. Past
/// half of the free memory, the caller waits for the disk rather than be killed for lack of memory.
std::uint64_t StagingSource::budget() const {
  // Beyond one copy of the state, so that small saves need not wait for one another.
  constexpr std::uint64_t kSpare = 16 * StagingPool::kChunkSize;
  if (store_.options.staging_budget) {
    return *store_.options.staging_budget;
  }
  std::uint64_t state = 0;
  for (const TensorToSave& each : tensors_) {
    state += each.box().paging.bytes;
  }
  const std::uint64_t wanted = setting_.earlier_saves == 0 ? UINT64_MAX : state + kSpare;
  return state <= kSpare ? wanted : std::min(wanted, (setting_.pool->size() + free_memory()) / 2);
}

/// The writer has not started, so a table can be its own before the table's copies are filled.
void StagingSource::stage_what_fits(std::span<Table> tables, const ParentPages& parent,
                                    OpenSegments& files, const Progress& progress) {
  std::vector<std::uint64_t> job_bytes;
  unsigned fewest_threads = 1;
  for (const Table& table : tables) {
    job_bytes.push_back(table.of.size());
    // A thread sleeps while the device fills its buffer, so it takes one for each buffer.
    if (const DeviceAccess* access = device_of(*table.source->tensor)) {
      fewest_threads = access->device().ring().size() * local_ranks();
    }
  }
  Workers workers(store_.options.threads, progress, fewest_threads);
  workers.run(job_bytes, [&](Batch batch) {
    PageStager stager(parent, options_.encoding, scrub_turns_, files, {*setting_.pool, budget_});
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      if (auto staged = stager.try_stage(tables[at].of, *tables[at].source)) {
        tables[at].staged = std::move(*staged);
        tables[at].owner = Owner::Writer;
      }
      workers.finished(job_bytes[at]);
    }
    stager.finish();
  });
}

/// Stages tables from the far end, which the writer reaches last.
void StagingSource::stage_as_room_appears(const ParentPages& parent, OpenSegments& files) {
  PageStager stager(parent, options_.encoding, scrub_turns_, files, {*setting_.pool, budget_});
  for (auto table = tables_.rbegin(); table != tables_.rend(); ++table) {
    const auto is_taken = [&] {
      return table->owner == Owner::Writer || has_written_all_ || phase_ == Phase::Finished;
    };
    while (!(setting_.pool->has_room(table->of.size(), budget_) &&
             try_stage_beside_writer(*table, stager)) &&
           !wait_briefly(is_taken)) {
    }
  }
}

bool StagingSource::try_stage_beside_writer(Table& table, PageStager& stager) {
  std::unique_lock lock(mutex_);
  if (table.owner != Owner::Nobody) {
    return true;
  }
  table.owner = Owner::Caller;
  lock.unlock();
  auto staged = stager.try_stage(table.of, *table.source);
  stager.finish();
  lock.lock();
  table.owner = staged ? Owner::Writer : Owner::Nobody;
  if (staged) {
    table.staged = std::move(*staged);
  }
  changed_.notify_all();
  return table.owner == Owner::Writer;
}

void StagingSource::wait_to_start() {
  std::unique_lock lock(mutex_);
  wait_as_writer(lock, [&] { return phase_ != Phase::Staging; });
}

void StagingSource::describe(OpenTable& table, SourceContext& context) {
  auto& [source, in_place, first_table] = origins_.at(table.box);
  Table* taken = first_table ? &tables_[*first_table + table.table] : nullptr;
  std::unique_lock lock(mutex_);
  wait_as_writer(lock, [&] { return taken == nullptr || taken->owner != Owner::Caller; });
  if (taken != nullptr && std::exchange(taken->owner, Owner::Writer) == Owner::Writer) {
    const auto staged = std::make_shared<StagedTable>(std::move(taken->staged));
    lock.unlock();
    table.keep_alive = staged;
    for (auto& [copy, stored] : *staged) {
      if (copy) {
        table.add_page({copy.get(), table.size_of(table.pages.size())},
                       digests_of(table, source->digests));
      } else {
        table.add_page(std::move(stored));
      }
    }
    return;
  }
  // Stable memory is counted too, since the caller may free it after abandoning the save.
  const std::uint64_t holds_up_caller = taken != nullptr ? 1 : 0;
  ++reading_source_;
  holding_up_caller_ += holds_up_caller;
  lock.unlock();
  table.keep_alive = {nullptr, [this, holds_up_caller](const void* /*none*/) {
                        const std::scoped_lock held(mutex_);
                        --reading_source_;
                        holding_up_caller_ -= holds_up_caller;
                        changed_.notify_all();
                      }};
  table.source = &in_place;
  in_place.describe(table, context);
}

ByteView StagingSource::fetch(const OpenTable& table, std::size_t at, SourceContext& context) {
  ByteView bytes;
  const auto read_stored = [&] {
    with_context(
        [&] {
          return quote(table.record->info.name) +
                 " had not changed, so this save took no copy of it, and the stored one cannot "
                 "be read; save again";
        },
        [&] { bytes = PageSource::fetch(table, at, context); });
  };
  if (const auto damage = damage_in(read_stored)) {
    const auto again = try_read_again(table, at, context);
    return again ? *again : throw Error(*damage);
  }
  return bytes;
}

/// The caller has gone on, but a page that had not changed for one save is likely to be so still.
std::optional<ByteView> StagingSource::try_read_again(const OpenTable& table, std::size_t at,
                                                      SourceContext& context) const {
  const Tensor& tensor = *origins_.at(table.box).source->tensor;
  const DeviceAccess* access = device_of(tensor);
  if (access == nullptr || !access->try_retain(std::get<Memory>(tensor.data).data)) {
    return std::nullopt;
  }
  const auto bytes = context.scratch(table.size_of(at));
  gather(tensor, table.box->paging.page_range(table.table, at).offset, bytes);
  return hash_of(bytes) == table.pages[at].hash ? std::optional<ByteView>(bytes) : std::nullopt;
}

void StagingSource::wait_for_confirmation() {
  std::unique_lock lock(mutex_);
  has_written_all_ = true;
  changed_.notify_all();
  wait_as_writer(lock, [&] { return phase_ == Phase::Confirmed; });
}

void StagingSource::finish() {
  enter(Phase::Finished);
  setting_.pool->trim();
}

void StagingSource::enter(Phase phase) {
  const std::scoped_lock lock(mutex_);
  phase_ = std::max(phase_, phase);
  changed_.notify_all();
}

}  // namespace ckptdb::engine
