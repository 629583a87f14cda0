#pragma once

// Removing snapshots. Each call is one atomic, durable change to the catalog, after which clean-up
// reclaims the space.

#include <vector>

#include "ckptdb/maintenance.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

std::vector<SnapshotId> prune(const StoreFolder& store, const PruneOptions& options);

void remove_snapshot(const StoreFolder& store, const Ref& ref);

}  // namespace ckptdb::engine
