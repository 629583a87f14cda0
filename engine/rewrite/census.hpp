#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "core/meter.hpp"
#include "core/recent.hpp"
#include "format/extent_set.hpp"
#include "read/page_reader.hpp"
#include "rewrite/lineup.hpp"

namespace ckptdb::engine {

/// What compaction has to know of a whole store before it goes through it, from page tables alone.
/// It passes over what is damaged.
class Census {
 public:
  Census(const StoreFolder& store, Lineup& lineup, Meter& meter);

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
  void count_compacted(const TableOf& table, bool is_settled, Tally& tally);

  std::set<SegmentId> wasteful_;
  std::map<Area, std::uint64_t> longest_chains_;  ///< By where their bases lie.
  std::uint64_t area_size_ = 1;                   ///< It grows with the store, to keep that small.
  std::uint64_t logical_bytes_ = 0;
};

}  // namespace ckptdb::engine
