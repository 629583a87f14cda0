#pragma once

#include "ckptdb/maintenance.hpp"
#include "index/store_folder.hpp"

namespace ckptdb::engine {

/// Checks everything that a snapshot needs. If `store` is writable, it records the damaged pages.
[[nodiscard]] VerifyReport verify(const StoreFolder& store, const VerifyOptions& options);

}  // namespace ckptdb::engine
