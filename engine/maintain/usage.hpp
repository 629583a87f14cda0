#pragma once

// Counting where a store's bytes go, from page tables and file sizes. Counting reads no page and
// changes nothing.

#include <cstdint>

#include "ckptdb/maintenance.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// As Store::usage().
[[nodiscard]] Usage measure_usage(const StoreFolder& store, const UsageOptions& options);

/// The size of a store's segments and manifests.
struct FileBytes {
  std::uint64_t all = 0;
  std::uint64_t unlisted = 0;  ///< The files that no snapshot in the history needs.
};

[[nodiscard]] FileBytes measure_files(const StoreFolder& store);

}  // namespace ckptdb::engine
