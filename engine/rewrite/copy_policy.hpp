#pragma once

#include "rewrite/footers.hpp"
#include "rewrite/policy.hpp"

namespace ckptdb::engine {

/// For another store: layers as they are, so a compacted history stays small, but for those at the
/// bottom of a chain that the neighbour has too. Each is checked on its way.
class CopyPolicy final : public Policy {
 public:
  /// `is_followed`: more snapshots are to come, which may need the rest of a chain.
  CopyPolicy(Footers& source, Footers& destination, bool is_followed)
      : source_(source), destination_(destination), is_followed_(is_followed) {}

  [[nodiscard]] bool may_keep(const Extent& /*extent*/) const override { return false; }
  [[nodiscard]] bool has_work(std::span<const OpenTable> job) const override {
    return !job.empty() && !job[0].own.empty();
  }
  void store(std::span<OpenTable> job, Workbench& bench) const override;

 private:
  /// Returns how many of the page's layers are in the destination after it.
  [[nodiscard]] std::size_t start(OpenTable& table, std::size_t at, Workbench& bench) const;
  [[nodiscard]] std::size_t layers_in_common(const Page& page, const Page& neighbour,
                                             Workbench& bench) const;
  [[nodiscard]] Layer copy(const OpenTable& table, const Layer& layer, Workbench& bench) const;

  Footers& source_;
  Footers& destination_;
  bool is_followed_;
};

}  // namespace ckptdb::engine
