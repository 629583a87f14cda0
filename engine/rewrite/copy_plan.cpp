#include "rewrite/copy_plan.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "index/file_history.hpp"
#include "index/lookup.hpp"
#include "maintenance/snapshot_damage.hpp"

namespace ckptdb::engine {
namespace {

bool has_every_name(const PinnedSnapshot& snapshot, const PinnedSnapshot& of) {
  return std::ranges::all_of(of.manifest().tensors().all(), [&](const TensorRecord* record) {
    return snapshot.manifest().tensors().find(record->info.name) != nullptr;
  });
}

CopyNeed need_of_present(const CopySource& source, const HistoryEntry& entry,
                         const StoreFolder& destination, const Catalog& catalog, SnapshotId id,
                         bool must_be_whole) {
  std::shared_ptr<const PinnedSnapshot> copy;
  bool is_sound = false;
  succeeds_undamaged([&] {
    copy = PinnedSnapshot::open_unless_removed(destination, id);
    is_sound = !copy || !catalog.snapshots.contains(id) ||
               (has_all_segments(destination.layout, copy->manifest()) &&
                !has_recorded_damage(destination, copy->manifest(), catalog.damaged));
  });
  if (is_sound && (!copy || !must_be_whole)) {
    return CopyNeed::None;
  }
  // Only what has all that the copy has may take its place.
  bool is_better = !is_sound;
  succeeds_undamaged([&] {
    const auto original = source.open(entry);
    is_better = original && (!copy || (has_every_name(*original, *copy) &&
                                       (!is_sound || !has_every_name(*copy, *original))));
  });
  return is_better ? CopyNeed::Mend : CopyNeed::None;
}

}  // namespace

CopyPlan::CopyPlan(const CopySource& source, const Uuid& source_store,
                   const StoreFolder& destination, bool is_of_all) {
  query_history(destination, [&](const History& history) { present = history.snapshots(); });
  for (const HistoryEntry& entry : present) {
    if (entry.is_described) {
      ids[entry.info.uuid] = entry.info.id;
    }
  }
  const Catalog catalog = replay_catalog(destination);
  const auto mark = catalog.copied.find(source_store);
  const SnapshotId copied_through =
      mark != catalog.copied.end() && source.agrees_with(mark->second) ? mark->second.id : 0;
  for (const HistoryEntry& entry : source.chosen()) {
    const SnapshotId id = entry.info.id;
    const bool is_wanted = !is_of_all || source.has_ref_to(id);
    const auto there = ids.find(entry.info.uuid);
    needs[id] = there != ids.end()
                    ? need_of_present(source, entry, destination, catalog, there->second, is_wanted)
                : id <= copied_through && !is_wanted ? CopyNeed::Removed
                                                     : CopyNeed::Copy;
  }
}

}  // namespace ckptdb::engine
