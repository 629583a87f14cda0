#pragma once

#include <set>

#include "rewrite/policy.hpp"

namespace ckptdb::engine {

/// For heads and tags: raw pages, side by side for up to 256 MiB of a tensor, so that they map with
/// no copy. They share only whole tables, since single pages would cut that into short runs.
class FlatPolicy final : public Policy {
 public:
  /// `vacated` must outlive this.
  explicit FlatPolicy(const std::set<SegmentId>& vacated) : vacated_(vacated) {}

  [[nodiscard]] bool shares_single_pages() const override { return false; }
  [[nodiscard]] std::uint64_t tables_in_a_job() const override { return 32; }
  [[nodiscard]] bool may_keep(const Extent& extent) const override {
    return !vacated_.contains(extent.segment);
  }
  [[nodiscard]] bool has_work(std::span<const OpenTable> job) const override;
  void store(std::span<OpenTable> job, Workbench& bench) const override;

 private:
  const std::set<SegmentId>& vacated_;
};

}  // namespace ckptdb::engine
