#pragma once

// What a compaction works out before it writes: the order of the snapshots, the reference snapshot
// on which each will be encoded, and which segments hold too much waste. Planning reads no page.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "compact/replacements.hpp"
#include "core/recent_set.hpp"
#include "core/workers.hpp"
#include "format/segment.hpp"
#include "history/pinned_snapshot.hpp"
#include "read/page_reader.hpp"

namespace ckptdb::engine {

/// The snapshots that a store had when a compaction began, and what each is to become.
class CompactionPlan {
 public:
  /// With `archive`, no snapshot is kept raw. A snapshot that has a manifest in `unpublished` is
  /// seen as that manifest has it.
  CompactionPlan(const OpenStore& store, bool archive, const Replacements* unpublished = nullptr);

  /// The snapshots that stay raw and then the others, each group newest first, so that a reference
  /// comes before the snapshots that build on it.
  [[nodiscard]] std::vector<SnapshotId> order() const;
  /// The snapshots that stay raw and are not yet compacted, newest first.
  [[nodiscard]] std::vector<SnapshotId> to_make_raw() const;
  /// The other snapshots that stay raw.
  [[nodiscard]] std::vector<SnapshotId> raw_already() const;
  [[nodiscard]] std::size_t size() const { return members_.size(); }
  /// By its commit. Zero if its manifest is too damaged to tell.
  [[nodiscard]] std::uint64_t bytes_written_by(SnapshotId id) const {
    return members_.at(id).bytes_written;
  }
  [[nodiscard]] bool has_ref(SnapshotId id) const { return members_.at(id).has_ref; }
  [[nodiscard]] bool stays_raw(SnapshotId id) const { return !archive_ && has_ref(id); }
  /// The snapshot that `id` is to be a difference from: the next on its branch, or else another.
  [[nodiscard]] std::optional<SnapshotId> reference_of(SnapshotId id) const;

  /// The CatalogEntry::compacted_form that the snapshot will have once it is compacted.
  [[nodiscard]] std::uint64_t form_for(SnapshotId id) const;
  [[nodiscard]] bool is_compacted(SnapshotId id) const {
    return members_.at(id).listed.compacted_form == form_for(id);
  }
  [[nodiscard]] bool are_all_compacted() const;
  [[nodiscard]] bool was_ever_compacted(SnapshotId id) const {
    return members_.at(id).listed.compacted_form != 0 || members_.at(id).listed.generation != 0;
  }

  [[nodiscard]] ManifestId manifest_of(SnapshotId id) const {
    return {id, members_.at(id).listed.generation};
  }
  /// Null if the snapshot has been removed from the store, and then it leaves the plan too.
  [[nodiscard]] Pin pin(SnapshotId id);
  /// Pins the snapshot's reference, or the next best if that was removed. Null if there is none.
  [[nodiscard]] Pin pin_reference_of(SnapshotId id);

  /// The size that the snapshots would have in memory, together. Damaged ones count as empty.
  [[nodiscard]] std::uint64_t logical_bytes(std::span<const SnapshotId> ids);
  /// By how many bytes the unpublished manifests would change the files that the snapshots need.
  [[nodiscard]] std::int64_t growth_if_published() const;

  void set_compacted(SnapshotId id) { members_.at(id).listed.compacted_form = form_for(id); }
  /// Undoes set_compacted() where the catalog does not bear it out.
  void forget_unpublished();
  void set_generation(SnapshotId id, std::uint64_t generation);
  void remove(SnapshotId id) { members_.erase(id); }

 private:
  struct Member {
    CatalogEntry listed;
    std::string branch;
    std::uint64_t bytes_written = 0;
    bool has_ref = false;
  };

  const OpenStore& store_;
  bool archive_;
  const Replacements* unpublished_;
  std::map<SnapshotId, Member> members_;
};

/// What compaction has to know of a whole store before it starts, from page tables alone. Whatever
/// is damaged is skipped.
class StoreStatistics {
 public:
  StoreStatistics(const OpenStore& store, CompactionPlan& plan, ProgressMeter& meter);

  /// The segments with too much waste beside their live extents, which therefore have to move.
  [[nodiscard]] const std::set<SegmentId>& wasteful() const { return wasteful_; }
  /// The size of the tables of new heads and tags that are not raw and contiguous yet.
  [[nodiscard]] std::uint64_t bytes_to_make_raw() const { return bytes_to_make_raw_; }
  /// At least the chain_cost() of the longest chain that older snapshots have built on this page.
  [[nodiscard]] std::uint64_t cost_of_dependents(const Page& page, std::uint64_t page_size) const;

 private:
  struct Tally;
  using Area = std::pair<SegmentId, std::uint64_t>;

  [[nodiscard]] Area area_of(const Page& page) const {
    return {page.layers[0].extent.segment, page.layers[0].extent.offset / area_size_};
  }
  void note_chain(const Page& page, std::uint64_t page_size);
  void count_compacted(const TableRef& table, bool is_compacted, Tally& tally);

  std::set<SegmentId> wasteful_;
  std::uint64_t bytes_to_make_raw_ = 0;
  std::map<Area, std::uint64_t> longest_chains_;  ///< By the area where the chain's base lies.
  std::uint64_t area_size_ = 1;                   ///< Grows with the store, to keep the map small.
};

}  // namespace ckptdb::engine
