#pragma once

#include "rewrite/census.hpp"
#include "rewrite/policy.hpp"

namespace ckptdb::engine {

/// For the rest of a history: each page as a patch or delta on its neighbour in a newer snapshot,
/// or else packed. A layer that is already that stays, even if what lies below it has moved.
class SmallPolicy final : public Policy {
 public:
  /// `is_settled`: every page has been tried against this same reference before.
  SmallPolicy(const Census& census, bool is_settled, bool was_ever_compacted)
      : census_(census), is_settled_(is_settled), was_ever_compacted_(was_ever_compacted) {}

  [[nodiscard]] bool may_keep(const Extent& extent) const override {
    return !census_.wasteful().contains(extent.segment);
  }
  [[nodiscard]] bool has_work(std::span<const OpenTable> job) const override;
  void store(std::span<OpenTable> job, Workbench& bench) const override;

 private:
  /// Whether the page has its final form, wherever its top layer lies.
  [[nodiscard]] bool is_final(const OpenTable& table, std::size_t at) const;
  [[nodiscard]] bool try_relink(OpenTable& table, std::size_t at, Workbench& bench) const;
  [[nodiscard]] bool try_difference(OpenTable& table, std::size_t at, ByteView plain,
                                    Workbench& bench) const;
  void encode(OpenTable& table, std::size_t at, Workbench& bench) const;

  const Census& census_;
  bool is_settled_;
  bool was_ever_compacted_;
};

}  // namespace ckptdb::engine
