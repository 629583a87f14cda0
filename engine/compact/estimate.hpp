#pragma once

#include "ckptdb/maintenance.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// What compact() would report. It reads every page table, and encodes a sample of the pages.
[[nodiscard]] CompactReport estimate_compaction(const StoreFolder& store,
                                                const CompactOptions& options);

}  // namespace ckptdb::engine
