#pragma once

// The items in which a snapshot's tensors differ from another's, as positions and values. Only the
// pages whose hashes differ are read, and both versions of each are checked.

#include <vector>

#include "ckptdb/options.hpp"
#include "history/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// As Snapshot::changes(). If `since` is null, every tensor is given whole.
[[nodiscard]] std::vector<TensorChange> find_changes(const PinnedSnapshot& snapshot,
                                                     const PinnedSnapshot* since,
                                                     const ChangesOptions& options);

}  // namespace ckptdb::engine
