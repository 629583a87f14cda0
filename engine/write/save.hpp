#pragma once

#include "ckptdb/options.hpp"
#include "ckptdb/value.hpp"
#include "index/store_folder.hpp"

namespace ckptdb::engine {

/// Commits `state` as a new snapshot. Whatever is wrong with the arguments is found before any
/// file is written.
[[nodiscard]] SnapshotInfo save(const StoreFolder& store, const Value& state,
                                const SaveOptions& options);

}  // namespace ckptdb::engine
