#include "remote/exchange.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace ckptdb::engine {
namespace {

SnapshotId agreed_with(const Catalog& catalog, const Uuid& other) {
  const auto mark = catalog.agreed.find(other);
  return mark != catalog.agreed.end() ? mark->second : 0;
}

[[noreturn]] void fail_diverged(const std::string& evidence) {
  fail(ErrorCode::Conflict,
       "the two histories have diverged: {}; push or pull to a new place, and join them with: "
       "ckptdb copy",
       evidence);
}

}  // namespace

Exchange::Exchange(const FileHistory& source, const FileHistory& destination,
                   std::span<const Ref> refs)
    : source_(source),
      destination_(destination),
      agreed_(std::max(agreed_with(source.catalog(), destination.catalog().store),
                       agreed_with(destination.catalog(), source.catalog().store))) {
  for (const Ref& ref : refs) {
    const SnapshotId id = source.id_of(ref);
    chosen_.insert(source.catalog().snapshots.contains(id) ? id : source.resolve(ref).info.id);
  }
  for (const auto& listed : source.catalog().snapshots) {
    if (refs.empty()) {
      chosen_.insert(listed.first);
    }
  }
}

/// Also the newest that should agree, in case one side has been put back from a backup.
std::vector<SnapshotId> Exchange::ids_to_compare() const {
  std::vector<SnapshotId> ids;
  for (const auto& listed : source_.catalog().snapshots) {
    if (destination_.catalog().snapshots.contains(listed.first)) {
      ids.resize(listed.first <= agreed_ ? 0 : ids.size());
      ids.push_back(listed.first);
    }
  }
  return ids;
}

void Exchange::check() const {
  for (const SnapshotId id : ids_to_compare()) {
    const HistoryEntry ours = source_.resolve(id);
    const HistoryEntry theirs = destination_.resolve(id);
    if (ours.is_described && theirs.is_described && ours.info.uuid != theirs.info.uuid) {
      fail_diverged(fmt::format("each has a snapshot {} of its own", id));
    }
  }
  for (const auto& [name, target] : source_.catalog().refs) {
    if (chosen_.contains(target.snapshot)) {
      check_ref(name, target);
    }
  }
}

void Exchange::check_ref(const std::string& name, const RefTarget& ours) const {
  const auto theirs = destination_.target_of(name, ours.kind);
  if (theirs && ours.kind == RefKind::Branch && !has_seen(source_.catalog(), *theirs) &&
      !has_seen(destination_.catalog(), ours.snapshot)) {
    fail_diverged(fmt::format(
        "the branch {} has gone on to snapshot {} in the source, and to {} in the destination",
        cite(name), ours.snapshot, *theirs));
  }
}

std::vector<SnapshotId> Exchange::missing() const {
  std::vector<SnapshotId> ids;
  std::ranges::copy_if(chosen_, std::back_inserter(ids), [&](SnapshotId id) {
    return !destination_.catalog().snapshots.contains(id);
  });
  return ids;
}

void Exchange::update(Catalog& catalog) const {
  const Catalog& source = source_.catalog();
  const auto has_arrived = [&](SnapshotId id) {
    return chosen_.contains(id) && catalog.snapshots.contains(id);
  };
  for (const auto& [name, target] : source.refs) {
    if (has_arrived(target.snapshot)) {
      SnapshotId& theirs = catalog.refs.try_emplace(name, target).first->second.snapshot;
      const bool is_newer = theirs < target.snapshot;
      if (target.kind == RefKind::Tag ? is_newer || has_seen(source, theirs)
                                      : is_newer && has_seen(source, theirs)) {
        theirs = target.snapshot;
      }
    }
  }
  // A store is of little use without a head, so a branch that it lacks gets the newest that came.
  for (auto id = chosen_.rbegin(); id != chosen_.rend(); ++id) {
    if (has_arrived(*id) && !destination_.catalog().snapshots.contains(*id)) {
      const std::string branch = source_.resolve(*id).info.branch;
      if (const auto ours = source_.find_ref(branch); ours && ours->kind == RefKind::Branch) {
        catalog.refs.try_emplace(branch, RefTarget{RefKind::Branch, *id});
      }
    }
  }
  SnapshotId agreed = agreed_;
  bool is_unbroken = true;
  for (auto& [id, entry] : catalog.snapshots) {
    for (const auto& [name, value] :
         has_arrived(id) ? source.snapshots.at(id).late_properties : Properties()) {
      entry.late_properties[name] = value;
    }
    is_unbroken = is_unbroken && has_seen(source, id);
    agreed = is_unbroken ? std::max(agreed, id) : agreed;
  }
  catalog.agreed[source.store] = agreed;
  catalog.damaged.insert(source.damaged.begin(), source.damaged.end());
}

}  // namespace ckptdb::engine
