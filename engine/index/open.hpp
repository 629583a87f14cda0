#pragma once

#include "index/store_folder.hpp"

namespace ckptdb::engine {

/// The absolute form of `path`, so that a store stays put when the process changes its folder.
[[nodiscard]] Path absolute_folder(const Path& path);

/// Opens the store at `path`, and in Append mode creates it or brings its index up to date.
[[nodiscard]] StoreFolder open_store(const Path& path, const OpenOptions& options);

}  // namespace ckptdb::engine
