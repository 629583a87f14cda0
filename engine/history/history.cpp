#include "history/history.hpp"

#include <utility>

#include "ckptdb/internal/name_suggester.hpp"
#include "ckptdb/internal/parse_number.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"

namespace ckptdb::engine {

bool HistoryEntry::operator==(const HistoryEntry& other) const {
  const auto without_properties = [](SnapshotInfo copy) {
    copy.properties.clear();
    return copy;
  };
  return generation == other.generation && is_described == other.is_described &&
         without_properties(info) == without_properties(other.info) &&
         same_bits(info.properties, other.info.properties);
}

std::vector<SnapshotInfo> History::described(std::optional<std::string_view> branch) const {
  std::vector<SnapshotInfo> infos;
  for (HistoryEntry& entry : snapshots()) {
    if (entry.is_described && (!branch || entry.info.branch == *branch)) {
      infos.push_back(std::move(entry.info));
    }
  }
  if (branch && *branch != kMainBranch && infos.empty()) {
    const auto ref = find_ref(*branch);
    if (!ref || ref->kind != RefKind::Branch) {
      fail(ErrorCode::NotFound, "the store has no branch named {}{}", quote(*branch),
           suggest_ref(*branch, RefKind::Branch));
    }
  }
  return infos;
}

SnapshotId History::id_of(const Ref& ref) const {
  const std::string& text = ref.text();
  if (looks_like_number(text)) {
    const auto id = parse_number<SnapshotId>(text);
    if (!id) {
      fail(ErrorCode::NotFound, "the store has no snapshot {}", quote(text));
    }
    return *id;
  }
  if (const auto target = find_ref(text)) {
    return target->snapshot;
  }
  if (next_id() == 1) {
    fail(ErrorCode::NotFound, "there is no {}: the store has no snapshots yet", quote(text));
  }
  if (const Refs all = text == kMainBranch ? refs() : Refs(); !all.empty()) {
    fail(ErrorCode::NotFound,
         "the store has no tag or branch named {}; name one that it has, such as {}", quote(text),
         quote(all.begin()->first));
  }
  fail(ErrorCode::NotFound, "the store has no tag or branch named {}{}", quote(text),
       suggest_ref(text));
}

HistoryEntry History::resolve(const Ref& ref) const {
  auto entry = find_snapshot(id_of(ref));
  if (!entry) {
    fail(ErrorCode::NotFound, "the store has no snapshot {}", quote(ref.text()));
  }
  return std::move(*entry);
}

std::optional<SnapshotId> History::target_of(std::string_view name, RefKind kind) const {
  const auto target = find_ref(name);
  // The default branch counts as a branch even before its first commit.
  const bool is_branch = target ? target->kind == RefKind::Branch : name == kMainBranch;
  if ((target || is_branch) && is_branch != (kind == RefKind::Branch)) {
    fail(ErrorCode::Conflict, "{} is a {}, so it cannot also be a {}", quote(name),
         noun_for(is_branch ? RefKind::Branch : RefKind::Tag), noun_for(kind));
  }
  return target ? std::optional(target->snapshot) : std::nullopt;
}

std::string History::suggest_ref(std::string_view mistyped, std::optional<RefKind> kind) const {
  NameSuggester nearest(mistyped);
  for (const auto& [name, target] : refs()) {
    if (!kind || target.kind == *kind) {
      nearest.consider(name);
    }
  }
  return nearest.suggestion();
}

std::string_view noun_for(RefKind kind) { return kind == RefKind::Branch ? "branch" : "tag"; }

}  // namespace ckptdb::engine
