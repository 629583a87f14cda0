#pragma once

// Finds a snapshot by its step, or ranks snapshots by a number among their properties. Retention
// ranks them the same way, so the best that is found is one that keep_best has kept.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ckptdb/maintenance.hpp"
#include "history/history.hpp"

namespace ckptdb::engine {

/// The property as a long double, which is wide enough to order any two 64-bit integers.
[[nodiscard]] std::optional<long double> metric_of(const SnapshotInfo& info,
                                                   const std::string& property);

/// Leaves out those that lack the number, or have NaN. Of two that are equal, the earlier is first.
[[nodiscard]] std::vector<SnapshotId> best_first(std::span<const SnapshotInfo> infos,
                                                 const std::string& property, Goal goal);

/// As Store::find().
[[nodiscard]] SnapshotInfo find_snapshot(const History& history, const FindOptions& options);

}  // namespace ckptdb::engine
