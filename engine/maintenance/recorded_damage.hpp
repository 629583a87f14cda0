#pragma once

#include "index/store_folder.hpp"

namespace ckptdb::engine {

/// Whether verify has recorded damage that reaches a tensor of this snapshot, which `catalog`
/// lists.
[[nodiscard]] bool has_recorded_damage(const StoreFolder& store, const Catalog& catalog,
                                       SnapshotId id);

}  // namespace ckptdb::engine
