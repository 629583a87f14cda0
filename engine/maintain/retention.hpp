#pragma once

// The rules that say which snapshots a prune keeps. They read only the history, and never give up a
// branch's last sound snapshot.

#include <functional>
#include <optional>
#include <vector>

#include "ckptdb/maintenance.hpp"
#include "history/history.hpp"

namespace ckptdb::engine {

/// Throws InvalidArgument if there is no rule, or a rule makes no sense.
void check_rules(const PruneOptions& options);

using IsDamaged = std::function<bool(SnapshotId)>;

/// What the rules make of the snapshots that were saved on one branch.
struct Retention {
  std::vector<SnapshotId> removed{};  ///< Oldest first.
  /// If any snapshot is removed: the newest that stays and is not known to be damaged.
  std::optional<SnapshotId> relied_on{};
};

/// A damaged snapshot does not count towards keep_last or keep_best. If every snapshot that stays
/// on a branch is damaged, the branch's newest sound snapshot stays too.
[[nodiscard]] std::vector<Retention> apply_retention(const History& history,
                                                     const PruneOptions& options,
                                                     const IsDamaged& is_damaged);

}  // namespace ckptdb::engine
