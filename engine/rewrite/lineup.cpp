#include "rewrite/lineup.hpp"

#include <algorithm>

#include "index/file_history.hpp"

namespace ckptdb::engine {

Lineup::Lineup(const StoreFolder& store, bool archive) : store_(store), archive_(archive) {
  const FileHistory history(store, replay_catalog(store));
  for (const auto& [id, listed] : history.catalog().snapshots) {
    members_[id] = {listed, history.describe(id, listed).info.branch};
  }
  for (const auto& ref : history.catalog().refs) {
    members_.at(ref.second.snapshot).has_ref = true;
  }
}

std::vector<SnapshotId> Lineup::order() const {
  std::vector<SnapshotId> ids;
  for (auto member = members_.rbegin(); member != members_.rend(); ++member) {
    ids.push_back(member->first);
  }
  std::stable_partition(ids.begin(), ids.end(), [&](SnapshotId id) { return is_flat(id); });
  return ids;
}

std::optional<SnapshotId> Lineup::reference_of(SnapshotId id) const {
  if (is_flat(id)) {
    return std::nullopt;
  }
  const auto newer = members_.upper_bound(id);
  if (newer != members_.end()) {
    const std::string& branch = members_.at(id).branch;
    const auto next = std::find_if(newer, members_.end(),
                                   [&](const auto& each) { return each.second.branch == branch; });
    return (next != members_.end() ? next : newer)->first;
  }
  const auto flat = std::find_if(members_.rbegin(), members_.rend(),
                                 [&](const auto& each) { return is_flat(each.first); });
  return flat != members_.rend() ? std::optional(flat->first) : std::nullopt;
}

std::uint64_t Lineup::form_for(SnapshotId id) const {
  return is_flat(id) ? 1 : 2 + reference_of(id).value_or(0);
}

bool Lineup::are_all_settled() const {
  return std::ranges::all_of(members_, [&](const auto& each) { return is_settled(each.first); });
}

std::shared_ptr<const PinnedSnapshot> Lineup::pin(SnapshotId id) {
  auto snapshot = members_.contains(id)
                      ? PinnedSnapshot::open_unless_removed(store_, manifest_of(id))
                      : nullptr;
  if (!snapshot) {
    remove(id);
  }
  return snapshot;
}

std::shared_ptr<const PinnedSnapshot> Lineup::pin_reference_of(SnapshotId id) {
  while (const auto reference = reference_of(id)) {
    if (auto snapshot = pin(*reference)) {
      return snapshot;
    }
  }
  return nullptr;
}

}  // namespace ckptdb::engine
