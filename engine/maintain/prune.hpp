#pragma once

#include <vector>

#include "ckptdb/maintenance.hpp"
#include "history/store_folder.hpp"

// Each removes snapshots in one atomic, durable change, and then reclaims their space.
namespace ckptdb::engine {

std::vector<SnapshotId> prune(const StoreFolder& store, const PruneOptions& options);

void remove_snapshot(const StoreFolder& store, const Ref& ref);

}  // namespace ckptdb::engine
