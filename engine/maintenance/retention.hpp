#pragma once

#include <vector>

#include "ckptdb/maintenance.hpp"
#include "index/history.hpp"

namespace ckptdb::engine {

/// Throws InvalidArgument if there is no rule, or one that makes no sense.
void check_rules(const PruneOptions& options);

/// The snapshots that no rule and no ref keeps, oldest first.
[[nodiscard]] std::vector<SnapshotId> unretained(const History& history,
                                                 const PruneOptions& options);

}  // namespace ckptdb::engine
