#pragma once

// Moving snapshots between stores. A copy goes through the write pipeline into any store; a push or
// a pull moves whole files to or from a bucket. Each sends only what is missing, and may be stopped
// and run again.

#include <span>
#include <vector>

#include "ckptdb/bucket.hpp"
#include "ckptdb/maintenance.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

// As Store::copy_to(), push() and pull().
std::vector<CopiedSnapshot> copy_snapshots(const StoreFolder& source,
                                           const StoreFolder& destination,
                                           const CopyOptions& options);
std::vector<SnapshotId> push(const StoreFolder& store, Bucket& bucket, std::span<const Ref> refs);
std::vector<SnapshotId> pull(const StoreFolder& store, Bucket& bucket, std::span<const Ref> refs);

}  // namespace ckptdb::engine
