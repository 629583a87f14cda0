#pragma once

#include "ckptdb/maintenance.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// As Store::compact().
CompactReport compact(const StoreFolder& store, const CompactOptions& options);

}  // namespace ckptdb::engine
