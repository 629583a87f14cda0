#include "write/parent.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/fail.hpp"

namespace ckptdb::engine {
namespace {

/// The store's newest snapshot if it was saved on the branch, which may have been moved back since.
/// Otherwise the branch's head, unless that snapshot was saved on another branch.
std::optional<SnapshotId> last_save_on(const History& history, const std::string& branch) {
  const SnapshotId head = history.target_of(branch, RefKind::Branch).value_or(0);
  for (const SnapshotId id : {history.next_id() - 1, head}) {
    if (const auto entry = history.find_snapshot(id); entry && entry->info.branch == branch) {
      return id;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<SnapshotId> check_refs(const History& history, const SaveOptions& options) {
  if (options.tag) {
    (void)history.target_of(*options.tag, RefKind::Tag);
    if (*options.tag == options.branch) {
      fail(ErrorCode::Conflict, "{} cannot be both a branch and a tag", quote(options.branch));
    }
  }
  return history.target_of(options.branch, RefKind::Branch);
}

namespace {

Parent pin_parent(const OpenStore& store, const SaveOptions& options, bool checks_claim) {
  Parent parent;
  std::optional<SnapshotId> last;
  try {
    parent.snapshot = PinnedSnapshot::open_chosen(store, [&](const History& history) {
      parent.id.reset();
      if (checks_claim) {
        store.history->check_claim(options.branch);
      }
      const auto head = check_refs(history, options);
      parent.id = options.parent ? history.resolve(*options.parent).info.id
                  : head         ? head
                                 : history.target_of(kMainBranch, RefKind::Branch);
      last = last_save_on(history, options.branch);
      parent.scrub_turn = history.next_id();
      return parent.id;
    });
  } catch (const Error& error) {
    // A damaged parent must not cost a new checkpoint.
    if (error.code() != ErrorCode::Corruption || !parent.id) {
      throw;
    }
  }
  // Each branch counts its own scrub turns, since ids would skip the turns of other branches.
  succeeds_undamaged([&] {
    const auto saved = last == parent.id || !last
                           ? parent.snapshot
                           : PinnedSnapshot::open_unless_removed(store, *last);
    if (const auto turn = last && saved ? saved->manifest().effects().scrub_turn : std::nullopt) {
      parent.scrub_turn = *turn + 1;
    }
  });
  return parent;
}

std::set<SegmentId> lost_among(const SegmentUses& needed, const OpenStore& store,
                               ScrubTurns turns) {
  const Scrubber scrubber(store, turns);
  const SegmentUses lacked = store.segments->lacking(needed);
  std::set<SegmentId> lost;
  for (const auto& [segment, use] : needed) {
    if (lacked.contains(segment) || !scrubber.passes(segment)) {
      lost.insert(segment);
    }
  }
  return lost;
}

}  // namespace

Parent Parent::pin(const OpenStore& store, const SaveOptions& options) {
  return pin_parent(store, options, /*checks_claim=*/true);
}

Parent Parent::pin_for_part(const OpenStore& store, const SaveOptions& options) {
  return pin_parent(store, options, /*checks_claim=*/false);
}

Parent Parent::pin_and_lease(const OpenStore& store, const SaveOptions& options,
                             bool has_many_writers) {
  // Beside a writer that removes every parent at once, the commit's own check has to do.
  constexpr int kMostTries = 8;
  for (int tries = 1;; ++tries) {
    Parent parent = pin(store, options);
    parent.lease = std::make_unique<Lease>(
        store, LeaseTerms{.parent = parent.snapshot.get(), .has_many_writers = has_many_writers});
    if (parent.lease->hold().keeps_parent() || tries == kMostTries) {
      return parent;
    }
  }
}

ParentPages Parent::pages_for(const SaveOptions& options, ScrubTurns turns,
                              const Sharing& sharing) const {
  return snapshot && !options.full ? ParentPages(*snapshot, turns, sharing) : ParentPages();
}

std::set<SegmentId> ParentPages::lost_segments(const PinnedSnapshot& parent, ScrubTurns turns) {
  std::set<SegmentId> lost;
  succeeds_undamaged(
      [&] { lost = lost_among(parent.manifest().read_segments(), parent.store(), turns); });
  return lost;
}

ParentPages::ParentPages(const PinnedSnapshot& parent, ScrubTurns turns, const Sharing& sharing)
    : manifest_(&parent.manifest()), damaged_(read_recorded_damage(parent.store())) {
  succeeds_undamaged([&] {
    if (auto part = sharing.part ? manifest_->read_part(*sharing.part) : std::nullopt) {
      part_ = std::make_unique<Part>(std::move(*part));
      std::ranges::stable_sort(part_->boxes, {}, &TensorRecord::name);
    }
  });
  // Whatever was learned before any damage is still sound.
  succeeds_undamaged([&] {
    SegmentUses needed = part_ ? part_->segments : manifest_->read_segments();
    const std::set<SegmentId> lost =
        sharing.lost != nullptr ? *sharing.lost : lost_among(needed, parent.store(), turns);
    std::erase_if(needed, [&](const auto& use) { return lost.contains(use.first); });
    segments_ = std::move(needed);
    const std::vector<TableRef> tables = tables_of(shareable_records());
    tables_ = decltype(tables_)(tables.size());
    for (const TableRef& table : tables) {
      tables_.try_emplace(TableKey(table), table);
    }
  });
  if (sharing.to_vacate != nullptr) {
    std::ranges::for_each(*sharing.to_vacate, [&](SegmentId segment) { vacate(segment); });
  } else if (parent.store().history->has_removals(parent.store())) {
    // Until a snapshot is removed, older snapshots need all the pages that the parent does not.
    vacate_sparse_segments();
    vacate_small_commits(kMiB, 16);
    // More than a chain has patches, since those go by themselves when their chains end.
    vacate_small_commits(32 * kMiB, 60);
  }
}

std::vector<const TensorRecord*> ParentPages::shareable_records() const {
  std::vector<const TensorRecord*> records;
  if (part_) {
    for (const TensorRecord& record : part_->boxes) {
      records.push_back(&record);
    }
    return records;
  }
  records = manifest_->tensors().all();
  succeeds_undamaged(
      [&] { std::ranges::copy(manifest_->attachments().all(), std::back_inserter(records)); });
  return records;
}

/// A segment goes only when none of it is needed, so a few pages could keep it for ever. Refusing
/// to share from the segment makes this commit write those pages afresh.
void ParentPages::vacate_sparse_segments() {
  constexpr double kSparse = 0.6;
  // More than the header and the padding before a first page, which a new segment has as well.
  constexpr std::uint64_t kWorthwhileBytes = 96 * kKiB;
  std::vector<std::pair<double, SegmentId>> sparse;
  std::uint64_t budget = 0;
  for (const auto& [segment, use] : segments_) {
    budget += use.used / 4;
    const double share = static_cast<double>(use.used) / static_cast<double>(use.size + 1);
    if (share < kSparse && use.size - use.used >= kWorthwhileBytes) {
      sparse.emplace_back(share, segment);
    }
  }
  std::ranges::sort(sparse);
  std::uint64_t spent = 0;
  for (const auto& candidate : sparse) {
    const std::uint64_t cost = segments_.at(candidate.second).used;
    if (spent == 0 || spent + cost <= budget) {
      spent += cost;
      vacate(candidate.second);
    }
  }
}

/// A run whose saves each change another small part would gain a file with every save. So once the
/// parent needs over `most` small commits, the smallest are written again together. A commit joins
/// only those that add up to half its size, so each byte moves a logarithmic number of times.
///
/// Commits are counted and not segments, because each rank would write a segment of its own again.
void ParentPages::vacate_small_commits(std::uint64_t small_size, std::size_t most) {
  std::map<LeaseId, std::uint64_t> used_by_commit;
  for (const auto& [segment, use] : segments_) {
    used_by_commit[segment.lease] += use.used;
  }
  std::vector<std::pair<std::uint64_t, LeaseId>> small;
  for (const auto& [commit, used] : used_by_commit) {
    if (used < small_size) {
      small.emplace_back(used, commit);
    }
  }
  if (small.size() <= most) {
    return;
  }
  std::ranges::sort(small);
  std::size_t count = 0;
  std::uint64_t below = 0;
  for (std::size_t at = 0; at < small.size() && below < 2 * small_size; ++at) {
    count = small[at].first <= 2 * below ? at + 1 : count;
    below += small[at].first;
  }
  for (const auto& [used, commit] : std::span(small).first(count)) {
    for (auto next = segments_.lower_bound({commit, 0});
         next != segments_.end() && next->first.lease == commit;) {
      vacate((next++)->first);
    }
  }
}

void ParentPages::vacate(SegmentId segment) {
  if (segments_.erase(segment) > 0) {
    vacated_.insert(segment);
  }
}

std::optional<TableRef> ParentPages::find_equal(const TableKey& key) const {
  const TableRef* found = tables_.find(key);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

std::optional<TableRef> ParentPages::find_same_place(const TableRef& table) const {
  if (!part_) {
    return tables_.empty() ? std::nullopt : same_place_in(*manifest_, table);
  }
  const std::string& name = table.record->name();
  for (auto record = std::ranges::lower_bound(part_->boxes, name, {}, &TensorRecord::name);
       record != part_->boxes.end() && record->name() == name; ++record) {
    if (const auto found = same_place_in(*record, record->boxes, table)) {
      return found;
    }
  }
  return std::nullopt;
}

bool ParentPages::can_share(const Extent& extent) const {
  return segments_.contains(extent.segment) && !damaged_.contains(extent);
}

bool ParentPages::can_share(const Page& page, Encoding encoding) const {
  return can_keep(page, encoding) && (!page.step || can_share(page.step->patch.extent)) &&
         std::ranges::all_of(page.patches(),
                             [&](const Layer& patch) { return can_share(patch.extent); });
}

bool ParentPages::can_keep(const Page& page, Encoding encoding) const {
  const auto can_stay = [&](const Layer& layer) { return can_share(layer.extent); };
  const auto can_stay_or_move = [&](const Layer& patch) {
    return can_stay(patch) ||
           (vacated_.contains(patch.extent.segment) && !damaged_.contains(patch.extent));
  };
  return (encoding != Encoding::Raw || page.is_zero() || page.is_raw()) &&
         std::ranges::all_of(page.below_patches(), can_stay) &&
         std::ranges::all_of(page.patches(), can_stay_or_move);
}

}  // namespace ckptdb::engine
