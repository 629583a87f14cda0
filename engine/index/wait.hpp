#pragma once

#include <optional>

#include "index/store_folder.hpp"

namespace ckptdb::engine {

/// As Store::wait(). It asks the index again and again, since no file system tells one machine of
/// another's changes.
[[nodiscard]] std::optional<SnapshotInfo> wait_for_head(const StoreFolder& store, const Ref& after,
                                                        const WaitOptions& options);

}  // namespace ckptdb::engine
