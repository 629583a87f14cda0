#pragma once

// The rules that say which snapshots a prune keeps. They read only the history, and never give up a
// branch's last sound snapshot.

#include <functional>
#include <optional>
#include <vector>

#include "ckptdb/maintenance.hpp"
#include "history/history.hpp"

namespace ckptdb::engine {

/// Throws InvalidArgument if there is no rule, or one that makes no sense.
void check_rules(const PruneOptions& options);

using IsDamaged = std::function<bool(SnapshotId)>;

/// What the rules make of the snapshots that were saved on one branch.
struct Retention {
  std::vector<SnapshotId> removed{};  ///< Oldest first.
  /// If any is removed: the newest that stays and is not known to be damaged.
  std::optional<SnapshotId> relied_on{};
};

/// A damaged snapshot takes none of the places that keep_last and keep_best give, and if all that
/// stay on a branch are damaged, so does its newest sound one.
[[nodiscard]] std::vector<Retention> apply_retention(const History& history,
                                                     const PruneOptions& options,
                                                     const IsDamaged& is_damaged);

}  // namespace ckptdb::engine
