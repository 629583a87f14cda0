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
  chosen_.clear();
  for (HistoryEntry& entry : history.snapshots()) {
    const SnapshotId id = entry.info.id;
    ids_[entry.info.uuid] = id;
    uuids_[id] = entry.info.uuid;
    if (refs.empty() || wanted.contains(id)) {
      if (!entry.is_described) {
        fail(ErrorCode::Corruption,
             "the manifest of snapshot {} cannot be read; name the others to copy them", id);
      }
      chosen_.push_back(std::move(entry));
    }
  }
}

void CopySource::pin_the_foremost() {
  constexpr std::size_t kMostPins = 256;  // Each takes a descriptor.
  std::map<SnapshotId, int> ranks;
  for (const auto& [name, target] : refs_) {
    ranks[target.snapshot] =
        std::max(ranks[target.snapshot], target.kind == RefKind::Branch ? 2 : 1);
  }
  std::vector<std::pair<int, ManifestId>> ranked;
  for (const HistoryEntry& entry : chosen_) {
    ranked.emplace_back(ranks[entry.info.id], entry.manifest());
  }
  std::ranges::sort(ranked, std::greater<>());
  ranked.resize(std::min(ranked.size(), kMostPins));
  for (const auto& entry : ranked) {
    pins_[entry.second.snapshot] = PinnedSnapshot::try_open(store_, entry.second);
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

std::shared_ptr<const PinnedSnapshot> CopySource::take(const HistoryEntry& entry) {
  auto snapshot = std::exchange(pins_[entry.info.id], nullptr);
  return snapshot ? snapshot : PinnedSnapshot::open_unless_removed(store_, entry.manifest());
}

}  // namespace ckptdb::engine
