#pragma once

// Checking a whole store: every page, manifest and segment footer, and the index against the files.
// It goes on past damage, and reports all of it.

#include <set>

#include "ckptdb/maintenance.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// Checks everything that a snapshot needs, but for the snapshots in `skipped`. If `store` is open
/// for appending, it moves the record of the damaged pages into the catalog.
[[nodiscard]] VerifyReport verify(const StoreFolder& store, const VerifyOptions& options,
                                  const std::set<SnapshotId>& skipped = {});

/// Throws IndexUnusable if the index is damaged or disagrees with the files, and Corruption if it
/// knows of a commit that they have lost. One that is missing or behind is no damage: a kill leaves
/// one so, and the next writer mends it.
void check_index(const StoreFolder& store);

}  // namespace ckptdb::engine
