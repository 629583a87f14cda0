/// @file
/// The options and results of finding, pruning, compacting, copying, measuring, verifying and
/// repairing.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckptdb/options.hpp"
#include "ckptdb/snapshot_info.hpp"

namespace ckptdb {

enum class Goal : std::uint8_t { Min, Max };

/// Chooses among the snapshots that were saved on `branch`. With neither `step` nor `best`, it
/// chooses the branch's head.
struct FindOptions {
  /// Only snapshots with this step count. Without `best`, the latest of them is chosen.
  std::optional<std::int64_t> step{};
  std::optional<std::string> best{};  ///< The property to rank by, as in KeepBest.
  Goal goal = Goal::Min;
  std::string branch{kMainBranch};
};

/// The `count` snapshots with the best number in a property. NaN is never best, and of two equal
/// snapshots the earlier is.
struct KeepBest {
  std::string property;
  Goal goal = Goal::Min;
  std::uint64_t count = 1;
};

/// A snapshot stays if any rule keeps it, or a branch or tag points to it. Rules count the
/// snapshots that were saved on each branch apart, in commit order.
struct PruneOptions {
  std::optional<std::uint64_t> keep_last{};
  /// Keeps the snapshots whose step is a multiple of this. A snapshot without a step uses its id.
  std::optional<std::int64_t> keep_every{};
  std::optional<KeepBest> keep_best{};
  std::optional<std::string> branch{};  ///< If unset, every branch.
  bool dry_run = false;                 ///< Only say what would go. Works on any open store.
  std::vector<SnapshotId> keep{};       ///< These snapshots stay too. That alone is no rule.
  /// A rule: keeps open snapshots, and snapshots that a folder from Snapshot::link_to() links to.
  bool keep_linked = false;
  /// Lets the head of `branch` go like any other. The branch then moves to the newest snapshot that
  /// stays on it, or is removed.
  bool prune_head = false;
  /// First reads the newest snapshot that stays on each branch, so that the last sound snapshot is
  /// never removed. Of a snapshot that was saved since this store was opened, and in the last ten
  /// minutes, the prune reads at most 32 MiB, or else nothing. A caller that has only just saved
  /// that snapshot can turn this off.
  bool check_kept = true;
  /// In a bucket, how long the objects of a removed snapshot stay for its readers. If it is set, it
  /// also applies to earlier removals. If not, it is a day, and earlier removals keep their own.
  /// With a grace and no rule, a prune removes no snapshot, and only reclaims space.
  std::optional<std::chrono::duration<double>> grace{};
};

struct VerifyOptions {
  bool check_index = true;  ///< Also compare the index with the files.
  Progress progress{};
};

struct RepairOptions {
  std::function<void(const std::string&)> on_change{};  ///< Told of each thing that is mended.
  Progress progress{};                                  ///< Of the check that follows.
};

struct DamagedTensor {
  std::string name;                   ///< Of a tensor or an attachment.
  std::vector<SnapshotId> snapshots;  ///< The snapshots in which it is damaged, oldest first.
  std::string reason;                 ///< What is wrong in the first of those snapshots.
};

struct VerifyReport {
  std::vector<DamagedTensor> damaged{};  ///< In order of name.
  std::vector<std::string> problems{};   ///< With the index, the catalog, manifests or whole files.
  std::uint64_t snapshots = 0;           ///< How many snapshots were checked.

  [[nodiscard]] bool ok() const noexcept { return damaged.empty() && problems.empty(); }
};

struct CompactOptions {
  /// Globs, as in Selection, over what to remove for good from the state of each snapshot that is
  /// neither a head nor tagged.
  std::vector<std::string> drop{};
  bool archive = false;  ///< Compress heads and tags too. Mapping them then takes a copy.
  bool dry_run = false;  ///< Only estimate the result, from a sample. Works on any open store.
  /// About how many bytes of tensors are rewritten before old bytes are let go. If unset, 1 GiB or
  /// a 64th of the snapshot, whichever is more.
  std::optional<std::uint64_t> step_bytes{};
  Progress progress{};  ///< If it throws, the steps that are done stay done.
};

/// Sizes are of all the store's segments and manifests. After a dry run, they are estimates.
struct CompactReport {
  std::uint64_t bytes_before = 0;
  std::uint64_t bytes_after = 0;
  /// The part of `bytes_after` that stays only for open readers, saves in progress or the grace.
  std::uint64_t bytes_held = 0;
  std::vector<SnapshotId> rewritten{};  ///< Oldest first.
  std::uint64_t tensors_dropped = 0;    ///< Over all snapshots.
  /// The snapshots in which a dry run met damage, oldest first. It reads only a sample of the
  /// pages, so there may be more. A real compaction throws instead.
  std::vector<SnapshotId> damaged{};
};

struct CopyOptions {
  std::vector<Ref> refs{};  ///< The snapshots to copy. None means all.
  /// The branch that the copies go on, which moves to the newest. If unset, each keeps its own.
  std::optional<std::string> branch{};
  Progress progress{};  ///< If it throws, the snapshots that are copied stay.
};

struct CopiedSnapshot {
  SnapshotId source = 0;
  /// 0 if an earlier copy of everything brought the snapshot, and the destination removed it.
  SnapshotId destination = 0;
  std::uint64_t bytes_written = 0;  ///< 0 if the destination had the snapshot already.
};

struct PushOptions {
  std::vector<Ref> refs{};  ///< The snapshots to send. None means all.
  unsigned threads = 8;     ///< How many segments move at once.
  /// Leaves out the snapshots that are older than the last push or pull between the two stores, and
  /// that no ref has moved to since. So a destination that has pruned them does not get them again.
  /// The destination's next saves count as following all of the source's, whatever `refs` names.
  bool only_new = false;
  Progress progress{};  ///< Of the segments. If it throws, those that have moved stay.
};

struct PushReport {
  std::vector<SnapshotId> snapshots{};  ///< Those that the destination lacked, oldest first.
  std::uint64_t files = 0;              ///< The segments that moved. The other files are small.
  std::uint64_t bytes = 0;              ///< The size of those segments.
};

struct UsageOptions {
  std::optional<Ref> ref{};  ///< Count only this snapshot.
  Progress progress{};
};

struct SnapshotUsage {
  SnapshotId id = 0;
  std::uint64_t logical = 0;  ///< Its tensors and attachments as they would be in memory.
  std::uint64_t stored = 0;   ///< All the stored pages that it needs, shared or not.
  std::uint64_t added = 0;    ///< What is stored for the pages that no older snapshot has.
  std::uint64_t freed = 0;    ///< The files that would go if it alone were deleted.
};

/// Logical bytes count once for each snapshot. Stored bytes count once, where they are first met.
struct PartUsage {
  std::string name;
  std::uint64_t logical = 0;
  std::uint64_t stored = 0;
};

struct Usage {
  std::vector<SnapshotUsage> snapshots{};  ///< Oldest first.
  std::vector<PartUsage> keys{};           ///< By the first part of each tensor's name.
  PartUsage attachments{};
  /// Pages: "raw", "patch", "packed", "delta", "shared" and "zero". For the whole store, also
  /// "metadata", "dead" (unneeded parts of needed files) and "held" (as in CompactReport).
  std::vector<PartUsage> kinds{};
};

}  // namespace ckptdb
