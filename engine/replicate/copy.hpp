#pragma once

#include <vector>

#include "ckptdb/maintenance.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// As Store::copy_to().
std::vector<CopiedSnapshot> copy_snapshots(const StoreFolder& source,
                                           const StoreFolder& destination,
                                           const CopyOptions& options);

}  // namespace ckptdb::engine
