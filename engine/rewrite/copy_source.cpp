#include "rewrite/copy_source.hpp"

#include <algorithm>
#include <set>

#include "core/fail.hpp"
#include "index/lookup.hpp"

namespace ckptdb::engine {

CopySource::CopySource(const StoreFolder& store, std::span<const Ref> refs) : store_(store) {
  // Inside the query, whose lock keeps a prune from coming between the listing and the pins.
  query_history(store, [&](const History& history) {
    learn(history, refs);
    pin_the_foremost();
  });
}

void CopySource::learn(const History& history, std::span<const Ref> refs) {
  std::set<SnapshotId> wanted;
  for (const Ref& ref : refs) {
    wanted.insert(history.resolve(ref).info.id);
  }
  refs_ = history.refs();
  next_id_ = history.next_id();
  chosen_.clear();
  ranks_.clear();
  for (const auto& [name, target] : refs_) {
    int& rank = ranks_[target.snapshot];
    rank = std::max(rank, target.kind == RefKind::Branch ? 2 : 1);
  }
  for (HistoryEntry& entry : history.snapshots()) {
    const SnapshotId id = entry.info.id;
    ids_[entry.info.uuid] = id;
    uuids_[id] = entry.info.uuid;
    if (refs.empty() || wanted.contains(id)) {
      chosen_.push_back(std::move(entry));
    }
  }
}

void CopySource::pin_the_foremost() {
  constexpr std::size_t kMostPins = 256;  // Each takes a descriptor.
  std::vector<std::pair<int, ManifestId>> ranked;
  for (const HistoryEntry& entry : chosen_) {
    ranked.emplace_back(has_ref_to(entry.info.id) ? ranks_.at(entry.info.id) : 0, entry.manifest());
  }
  std::ranges::sort(ranked, std::greater<>());
  ranked.resize(std::min(ranked.size(), kMostPins));
  for (const auto& entry : ranked) {
    succeeds_undamaged(
        [&] { pins_[entry.second.snapshot] = PinnedSnapshot::try_open(store_, entry.second); });
  }
}

std::optional<SnapshotId> CopySource::id_of(const Uuid& uuid) const {
  const auto found = ids_.find(uuid);
  return found != ids_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Uuid> CopySource::uuid_of(std::optional<SnapshotId> id) const {
  const auto found = uuids_.find(id.value_or(0));
  return found != uuids_.end() ? std::optional(found->second) : std::nullopt;
}

std::shared_ptr<const PinnedSnapshot> CopySource::open(const HistoryEntry& entry) const {
  // Afresh, so that what the caller reads goes with it. The pin keeps the file, under any name.
  auto snapshot = PinnedSnapshot::try_open(store_, entry.manifest());
  if (const auto pin = pins_.find(entry.info.id); !snapshot && pin != pins_.end()) {
    snapshot = pin->second;
  }
  return snapshot ? snapshot : PinnedSnapshot::open_unless_removed(store_, entry.info.id);
}

}  // namespace ckptdb::engine
