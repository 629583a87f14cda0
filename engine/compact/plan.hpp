#pragma once

// What a compaction works out before it writes: the order of the snapshots, the reference on which
// each will be encoded, and which segments hold too much waste. It reads no page.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/recent_set.hpp"
#include "core/workers.hpp"
#include "format/segment.hpp"
#include "history/pinned_snapshot.hpp"
#include "read/page_reader.hpp"

namespace ckptdb::engine {

/// The snapshots that a store had when a compaction began, and what each is to become.
class CompactionPlan {
 public:
  /// With `archive`, none is kept raw.
  CompactionPlan(const StoreFolder& store, bool archive);

  /// Those that stay raw come first, and each kind newest first, so a reference comes before what
  /// builds on it.
  [[nodiscard]] std::vector<SnapshotId> order() const;
  [[nodiscard]] std::size_t size() const { return members_.size(); }
  [[nodiscard]] bool has_ref(SnapshotId id) const { return members_.at(id).has_ref; }
  [[nodiscard]] bool stays_raw(SnapshotId id) const { return !archive_ && has_ref(id); }
  /// What its pages are to be differences from: the next on its branch, or failing that any other.
  [[nodiscard]] std::optional<SnapshotId> reference_of(SnapshotId id) const;

  /// As CatalogEntry::compacted_form, once it is done.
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
  /// Null if it has been removed from the store, and then it leaves the plan too.
  [[nodiscard]] Pin pin(SnapshotId id);
  /// The same for its reference, or the next best if that has been removed. Null if it has none.
  [[nodiscard]] Pin pin_reference_of(SnapshotId id);

  void update(SnapshotId id, const CatalogEntry& listed) { members_.at(id).listed = listed; }
  void remove(SnapshotId id) { members_.erase(id); }

 private:
  struct Member {
    CatalogEntry listed;
    std::string branch;
    bool has_ref = false;
  };

  const StoreFolder& store_;
  bool archive_;
  std::map<SnapshotId, Member> members_;
};

/// What compaction has to know of a whole store before it goes through it, from page tables alone.
/// It passes over what is damaged.
class StoreStatistics {
 public:
  StoreStatistics(const StoreFolder& store, CompactionPlan& plan, ProgressMeter& meter);

  /// Segments that hold both what is expected to stay and what is not, so the former must move.
  [[nodiscard]] const std::set<SegmentId>& wasteful() const { return wasteful_; }
  /// At least the chain_cost() of the longest chain that older snapshots have built on this page.
  [[nodiscard]] std::uint64_t load_on(const Page& page, std::uint64_t page_size) const;
  /// The logical size of all the snapshots together.
  [[nodiscard]] std::uint64_t logical_bytes() const { return logical_bytes_; }

 private:
  struct Tally;
  using Area = std::pair<SegmentId, std::uint64_t>;

  [[nodiscard]] Area area_of(const Page& page) const {
    return {page.layers[0].extent.segment, page.layers[0].extent.offset / area_size_};
  }
  void note_chain(const Page& page, std::uint64_t page_size);
  void count_compacted(const TableRef& table, bool is_compacted, Tally& tally);

  std::set<SegmentId> wasteful_;
  std::map<Area, std::uint64_t> longest_chains_;  ///< By where their bases lie.
  std::uint64_t area_size_ = 1;                   ///< It grows with the store, to keep that small.
  std::uint64_t logical_bytes_ = 0;
};

}  // namespace ckptdb::engine
