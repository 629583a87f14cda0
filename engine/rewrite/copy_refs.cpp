#include "rewrite/copy_refs.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "format/properties.hpp"

namespace ckptdb::engine {

void CopyRefs::check(const History& destination, const SnapshotInfo& info) const {
  (void)destination.target_of(branch_for(info), RefKind::Branch);
  for (const auto& [name, target] : source_.refs()) {
    if (target.snapshot == info.id && (target.kind == RefKind::Tag || !branch_)) {
      (void)destination.target_of(name, target.kind);
    }
    if (target == RefTarget{RefKind::Tag, info.id} && name == branch_for(info)) {
      fail(ErrorCode::Conflict, "{} cannot be both a branch and a tag", quote(name));
    }
  }
}

std::vector<std::string> CopyRefs::tags_for(const History& destination,
                                            const SnapshotInfo& info) const {
  std::vector<std::string> tags = info.tags;
  std::erase_if(tags, [&](const std::string& tag) {
    const auto holder = destination.target_of(tag, RefKind::Tag);
    return branch_ && holder && destination.resolve(*holder).info.branch != *branch_;
  });
  return tags;
}

bool CopyRefs::advances(const History& destination, const SnapshotInfo& info) const {
  if (branch_) {
    return true;
  }
  const auto in_source = source_.refs().find(info.branch);
  if (in_source == source_.refs().end() || in_source->second.kind != RefKind::Branch) {
    return false;
  }
  const auto head = head_of(destination, info.branch);
  const auto its_id = head ? source_.id_of(head->uuid) : std::nullopt;
  return !head || (its_id ? *its_id < info.id : head->time < info.time);
}

void CopyRefs::bring_up_to_date(const FileHistory& before, Catalog& after,
                                const std::map<Uuid, SnapshotId>& ids) const {
  std::map<SnapshotId, SnapshotInfo> copies;  // By their ids in the source.
  for (const HistoryEntry& entry : source_.chosen()) {
    const auto id = ids.find(entry.info.uuid);
    const auto copy = id != ids.end() ? before.find_snapshot(id->second) : std::nullopt;
    if (!copy) {
      continue;
    }
    check(before, entry.info);
    copies[entry.info.id] = copy->info;
    for (const std::string& tag : tags_for(before, entry.info)) {
      after.refs[tag] = {RefKind::Tag, id->second};
    }
    for (const auto& property : entry.info.properties) {
      const auto present = copy->info.properties.find(property.first);
      if (present == copy->info.properties.end() || !same_bits({*present}, {property})) {
        after.snapshots.at(id->second).late_properties[property.first] = property.second;
      }
    }
  }
  for (const auto& [name, target] : source_.refs()) {
    const auto copy = copies.find(target.snapshot);
    if (copy == copies.end() || branch_ || target.kind == RefKind::Tag) {
      continue;
    }
    const auto head = head_of(before, name);
    if (!head || source_.id_of(head->uuid) || head->time < copy->second.time) {
      after.refs[name] = {target.kind, copy->second.id};
    }
  }
  if (branch_ && !copies.empty()) {
    after.refs[*branch_] = {RefKind::Branch, copies.rbegin()->second.id};
  }
}

std::optional<SnapshotInfo> CopyRefs::head_of(const History& destination,
                                              const std::string& branch) {
  const auto id = destination.target_of(branch, RefKind::Branch);
  return id ? std::optional(destination.resolve(*id).info) : std::nullopt;
}

}  // namespace ckptdb::engine
