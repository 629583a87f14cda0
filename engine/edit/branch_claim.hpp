#pragma once

#include <optional>
#include <string>

#include "index/history.hpp"
#include "index/store_folder.hpp"

namespace ckptdb::engine {

/// Where an edit starts, and the branch that it expects to find unmoved when it commits.
struct BranchClaim {
  std::string branch;
  std::optional<SnapshotId> start;
  std::optional<SnapshotId> head;  ///< `start`, or nothing for a branch that is not there yet.

  /// Throws NotFound, or Conflict if the options would edit anything but a head in place.
  [[nodiscard]] static BranchClaim stake(const History& history, const EditOptions& options);

  /// Throws Conflict if the branch has moved.
  void check(const History& history) const;
};

}  // namespace ckptdb::engine
