#include "compact/plan.hpp"

#include <algorithm>

#include "compact/contents.hpp"
#include "compact/policies.hpp"
#include "core/fail.hpp"
#include "history/lookup.hpp"
#include "maintain/page_checker.hpp"
#include "maintain/usage.hpp"

namespace ckptdb::engine {

CompactionPlan::CompactionPlan(const OpenStore& store, bool archive,
                               const Replacements* unpublished)
    : store_(store), archive_(archive), unpublished_(unpublished) {
  const FileHistory history = read_history(store);
  store.history->expect_manifests(history.catalog().manifests());
  for (const auto& [id, listed] : history.catalog().snapshots) {
    Member& member = members_[id] = {listed, ""};
    // A manifest that is damaged says so again when its snapshot is pinned.
    succeeds_undamaged([&, snapshot = id] {
      const SnapshotInfo info = history.describe(snapshot, member.listed).info;
      member.branch = info.branch;
      member.bytes_written = info.bytes_written;
    });
  }
  for (const auto& ref : history.catalog().refs) {
    members_.at(ref.second.snapshot).has_ref = true;
  }
}

std::vector<SnapshotId> CompactionPlan::order() const {
  std::vector<SnapshotId> ids;
  for (auto member = members_.rbegin(); member != members_.rend(); ++member) {
    ids.push_back(member->first);
  }
  std::stable_partition(ids.begin(), ids.end(), [&](SnapshotId id) { return stays_raw(id); });
  return ids;
}

std::vector<SnapshotId> CompactionPlan::to_make_raw() const {
  std::vector<SnapshotId> ids = order();
  std::erase_if(ids, [&](SnapshotId id) { return !stays_raw(id) || is_compacted(id); });
  return ids;
}

std::vector<SnapshotId> CompactionPlan::raw_already() const {
  std::vector<SnapshotId> ids = order();
  std::erase_if(ids, [&](SnapshotId id) { return !stays_raw(id) || !is_compacted(id); });
  return ids;
}

std::optional<SnapshotId> CompactionPlan::reference_of(SnapshotId id) const {
  if (stays_raw(id)) {
    return std::nullopt;
  }
  const auto newer = members_.upper_bound(id);
  if (newer != members_.end()) {
    const std::string& branch = members_.at(id).branch;
    const auto next = std::find_if(newer, members_.end(),
                                   [&](const auto& each) { return each.second.branch == branch; });
    return (next != members_.end() ? next : newer)->first;
  }
  const auto raw = std::find_if(members_.rbegin(), members_.rend(),
                                [&](const auto& each) { return stays_raw(each.first); });
  return raw != members_.rend() ? std::optional(raw->first) : std::nullopt;
}

std::uint64_t CompactionPlan::form_for(SnapshotId id) const {
  return stays_raw(id) ? 1 : 2 + reference_of(id).value_or(0);
}

bool CompactionPlan::are_all_compacted() const {
  return std::ranges::all_of(members_, [&](const auto& each) { return is_compacted(each.first); });
}

Pin CompactionPlan::pin(SnapshotId id) {
  if (!members_.contains(id)) {
    return nullptr;
  }
  Pin snapshot = unpublished_ != nullptr ? unpublished_->open(id) : nullptr;
  snapshot = snapshot ? snapshot : PinnedSnapshot::open_unless_removed(store_, manifest_of(id));
  if (!snapshot) {
    remove(id);
  }
  return snapshot;
}

Pin CompactionPlan::pin_reference_of(SnapshotId id) {
  while (const auto reference = reference_of(id)) {
    if (auto snapshot = pin(*reference)) {
      return snapshot;
    }
  }
  return nullptr;
}

std::uint64_t CompactionPlan::logical_bytes(std::span<const SnapshotId> ids) {
  std::uint64_t bytes = 0;
  for (const SnapshotId id : ids) {
    succeeds_if_readable([&] {
      const Pin snapshot = pin(id);
      bytes += snapshot ? engine::logical_bytes(snapshot->manifest()) : 0;
    });
  }
  return bytes;
}

std::int64_t CompactionPlan::growth_if_published() const {
  FileNeeds before;
  FileNeeds after;
  for (const auto& [id, listed] : store_.history->read_catalog(store_).snapshots) {
    succeeds_if_readable([&, manifest = ManifestId{id, listed.generation}] {
      if (const Pin old = PinnedSnapshot::open_unless_removed(store_, manifest)) {
        const Pin next = unpublished_->open(manifest.snapshot);
        before.add(*old);
        after.add(next ? *next : *old);
      }
    });
  }
  return static_cast<std::int64_t>(after.bytes() - before.bytes());
}

void CompactionPlan::forget_unpublished() {
  for (const auto& [id, listed] : store_.history->read_catalog(store_).snapshots) {
    if (const auto member = members_.find(id); member != members_.end()) {
      member->second.listed.compacted_form = listed.compacted_form;
    }
  }
}

void CompactionPlan::set_generation(SnapshotId id, std::uint64_t generation) {
  if (const auto member = members_.find(id); member != members_.end()) {
    member->second.listed.generation = generation;
  }
}

struct StoreStatistics::Tally {
  /// Counts only top layers: a lower layer is another page's top layer, or is about to be replaced.
  void expect_to_stay(const TableRef& table, std::span<const Page> pages) {
    if (table.stored() != nullptr) {
      staying.add(table.stored()->extent);
    }
    for (const Page& page : pages) {
      if (!page.is_zero()) {
        staying.add(page.layers.back().extent);
      }
    }
  }

  /// Counts the pages of a new head or tag that lie raw and contiguous already. Returns the size
  /// of the other tables.
  std::uint64_t count_raw(std::span<const TableRef> tables) {
    std::uint64_t others = 0;
    const std::set<SegmentId> none;
    const RawPolicy raw(none);
    while (!tables.empty()) {
      std::vector<OpenTable> group;
      for (const TableRef& each : tables.first(raw.group_size(tables[0]))) {
        OpenTable& table =
            group.emplace_back(OpenTable{{each, nullptr, nullptr}, reader.pages_of(each)});
        for (std::size_t at = 0; at < table.pages.size(); ++at) {
          if (!table.pages[at].is_zero()) {
            table.unshared.push_back(at);
          }
        }
      }
      tables = tables.subspan(group.size());
      const bool moves = raw.has_work(group);
      for (const OpenTable& table : group) {
        if (moves) {
          others += table.size();
        } else {
          expect_to_stay(table, table.pages);
        }
      }
    }
    return others;
  }

  /// A segment whose footer is damaged counts as wasteful too.
  [[nodiscard]] bool is_wasteful(const SegmentStore& segments, SegmentId segment) const {
    constexpr std::uint64_t kToleratedShare = 32;
    const auto file = segments.try_open(segment, ReadPattern::Scattered);
    std::uint64_t waste = 0;
    return file && (!succeeds_if_readable([&] {
             waste = staying.bytes_lacking(segment, read_segment_footer(*file, segment));
           }) || waste > file->size() / kToleratedShare);
  }

  OpenSegments files;
  PageReader reader{files};
  ExtentSet staying{};
  RecentSet<Hash, Hash::Hasher> compacted_tables{250'000};
};

StoreStatistics::StoreStatistics(const OpenStore& store, CompactionPlan& plan,
                                 ProgressMeter& meter) {
  Tally tally{{store, ReadPattern::Scattered}};
  for (const SnapshotId id : plan.order()) {
    succeeds_if_readable([&] {
      const auto snapshot = plan.pin(id);
      if (!snapshot) {
        return;
      }
      const auto tables = tables_of(snapshot->manifest().records());
      const bool is_compacted = plan.is_compacted(id);
      if (plan.stays_raw(id) && !is_compacted) {
        bytes_to_make_raw_ += tally.count_raw(tables);
      } else if (plan.was_ever_compacted(id)) {
        for (const TableRef& table : tables) {
          count_compacted(table, is_compacted, tally);
        }
      }
    });
    meter.advance();
  }
  for (const SegmentId& segment : store.segments->list()) {
    if (tally.staying.has_any_of(segment) && tally.is_wasteful(*store.segments, segment)) {
      wasteful_.insert(segment);
    }
  }
}

void StoreStatistics::count_compacted(const TableRef& table, bool is_compacted, Tally& tally) {
  if (is_compacted && table.stored() != nullptr &&
      !tally.compacted_tables.add(identity_of(table))) {
    return;
  }
  const std::vector<Page> pages = tally.reader.pages_of(table);
  if (is_compacted) {
    tally.expect_to_stay(table, pages);
  }
  for (std::size_t at = 0; at < pages.size(); ++at) {
    if (pages[at].layers.size() > 1) {
      note_chain(pages[at], table.size_of(at));
    }
  }
}

void StoreStatistics::note_chain(const Page& page, std::uint64_t page_size) {
  constexpr std::size_t kMostAreas = 200'000;
  std::uint64_t& longest = longest_chains_[area_of(page)];
  longest = std::max(longest, chain_cost(page.layers, page_size));
  for (; longest_chains_.size() > kMostAreas && area_size_ < 1024 * kMiB; area_size_ *= 2) {
    for (const auto& [area, cost] : std::exchange(longest_chains_, {})) {
      std::uint64_t& merged = longest_chains_[{area.first, area.second / 2}];
      merged = std::max(merged, cost);
    }
  }
}

std::uint64_t StoreStatistics::cost_of_dependents(const Page& page, std::uint64_t page_size) const {
  const auto longest = longest_chains_.find(area_of(page));
  return longest == longest_chains_.end()
             ? 0
             : longest->second - std::min(longest->second, chain_cost(page.layers, page_size));
}

}  // namespace ckptdb::engine
