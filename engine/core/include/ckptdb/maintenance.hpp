#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckptdb/options.hpp"
#include "ckptdb/snapshot_info.hpp"

namespace ckptdb {

enum class Goal : std::uint8_t { Min, Max };

/// The `count` snapshots with the best number in a property. NaN is never best, and of two that
/// are equal the earlier is.
struct KeepBest {
  std::string property;
  Goal goal = Goal::Min;
  std::uint64_t count = 1;
};

/// A snapshot stays if any rule keeps it, or a branch or tag points to it. Rules count the
/// snapshots that were saved on each branch apart, in commit order.
struct PruneOptions {
  std::optional<std::uint64_t> keep_last{};
  /// Those whose step is a multiple of this. For one without a step, its id counts.
  std::optional<std::int64_t> keep_every{};
  std::optional<KeepBest> keep_best{};
  std::optional<std::string> branch{};  ///< If unset, every branch.
  bool dry_run = false;                 ///< Only say what would go. Works on any open store.
  std::vector<SnapshotId> keep{};       ///< These stay as well. That alone is no rule.
};

struct VerifyOptions {
  /// LMDB trusts its file, so damage there can crash the process that reads it.
  bool check_index = true;
  Progress progress{};
};

struct DamagedTensor {
  std::string name;                   ///< Of a tensor or an attachment.
  std::vector<SnapshotId> snapshots;  ///< Those in which it is damaged, oldest first.
  std::string reason;                 ///< What is wrong in the first of them.
};

struct VerifyReport {
  std::vector<DamagedTensor> damaged{};  ///< In order of name.
  std::vector<std::string> problems{};   ///< With the index, the catalog, manifests or whole files.
  std::uint64_t snapshots = 0;           ///< How many were checked.

  [[nodiscard]] bool ok() const noexcept { return damaged.empty() && problems.empty(); }
};

}  // namespace ckptdb
