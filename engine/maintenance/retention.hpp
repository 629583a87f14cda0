#pragma once

#include <functional>
#include <vector>

#include "ckptdb/maintenance.hpp"
#include "index/history.hpp"

namespace ckptdb::engine {

/// Throws InvalidArgument if there is no rule, or one that makes no sense.
void check_rules(const PruneOptions& options);

using IsDamaged = std::function<bool(SnapshotId)>;

/// The snapshots that no rule and no ref keeps, oldest first. One that is damaged takes none of the
/// places that keep_last and keep_best give, so that it never crowds out a sound one.
[[nodiscard]] std::vector<SnapshotId> unretained(const History& history,
                                                 const PruneOptions& options,
                                                 const IsDamaged& is_damaged);

}  // namespace ckptdb::engine
