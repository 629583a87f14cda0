#pragma once

#include <span>
#include <vector>

#include "ckptdb/bucket.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// As Store::push().
std::vector<SnapshotId> push(const StoreFolder& store, Bucket& bucket, std::span<const Ref> refs);

}  // namespace ckptdb::engine
