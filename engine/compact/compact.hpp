#pragma once

// Compaction rewrites a history in place: heads and tags become raw and contiguous, and other
// snapshots become differences from newer ones. Each step is read back and then published as the
// next generation of one manifest, so it may stop at any moment beside readers and writers.

#include "ckptdb/maintenance.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// As Store::compact().
CompactReport compact(const StoreFolder& store, const CompactOptions& options);

/// What compact() would report. It reads every page table, and encodes a sample of the pages.
[[nodiscard]] CompactReport estimate_compaction(const StoreFolder& store,
                                                const CompactOptions& options);

}  // namespace ckptdb::engine
