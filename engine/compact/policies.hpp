#pragma once

// The two forms that compaction gives to pages: raw for snapshots that must map quickly, and
// differences for the rest. Neither rewrites a page that already has its form.

#include <set>

#include "compact/plan.hpp"
#include "compact/rewrite.hpp"

namespace ckptdb::engine {

/// For heads and tags: raw pages, side by side for up to 256 MiB of a tensor, so that they map with
/// no copy. Only whole tables are shared, since single pages would cut those runs short.
class RawPolicy final : public RewritePolicy {
 public:
  /// `vacated` must outlive this object.
  explicit RawPolicy(const std::set<SegmentId>& vacated) : vacated_(vacated) {}

  [[nodiscard]] bool shares_single_pages() const override { return false; }
  [[nodiscard]] std::uint64_t tables_at_once() const override { return 32; }
  [[nodiscard]] bool may_keep(const Extent& extent) const override {
    return !vacated_.contains(extent.segment);
  }
  [[nodiscard]] bool has_work(std::span<const OpenTable> tables) const override;
  void store(std::span<OpenTable> tables, PageWriter& writer) const override;

 private:
  const std::set<SegmentId>& vacated_;
};

/// For the rest of a history: each page as a patch or delta on its neighbour in a newer snapshot,
/// or on the first layer of that neighbour's chain, or else packed.
/// A layer that is such a difference already stays, even if its base has moved.
class DeltaPolicy final : public RewritePolicy {
 public:
  /// `is_compacted`: every page has been tried against this same reference before.
  DeltaPolicy(const StoreStatistics& statistics, bool is_compacted, bool was_ever_compacted)
      : statistics_(statistics),
        is_compacted_(is_compacted),
        was_ever_compacted_(was_ever_compacted) {}

  [[nodiscard]] bool may_keep(const Extent& extent) const override {
    return !statistics_.wasteful().contains(extent.segment);
  }
  [[nodiscard]] bool has_work(std::span<const OpenTable> tables) const override;
  void store(std::span<OpenTable> tables, PageWriter& writer) const override;

 private:
  /// Whether the page has its final form, wherever its top layer lies.
  [[nodiscard]] bool is_final(const OpenTable& table, std::size_t at) const;
  [[nodiscard]] bool try_relink(OpenTable& table, std::size_t at, PageWriter& writer) const;
  [[nodiscard]] bool try_difference(OpenTable& table, std::size_t at, ByteView plain,
                                    PageWriter& writer) const;
  void encode(OpenTable& table, std::size_t at, PageWriter& writer) const;

  const StoreStatistics& statistics_;
  bool is_compacted_;
  bool was_ever_compacted_;
};

}  // namespace ckptdb::engine
