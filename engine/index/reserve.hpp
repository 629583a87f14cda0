#pragma once

#include "ckptdb/error.hpp"
#include "format/layout.hpp"

// Removing a snapshot takes a new catalog, and so some space. A small file keeps that in hand.
namespace ckptdb::engine {

[[nodiscard]] bool means_disk_is_full(const Error& error);

/// Makes the reserve if it is not there and there is room. It never fails.
void restore_reserve(const Layout& layout);

/// Gives up the reserve, and also the index, which is larger than any catalog that it describes.
/// The caller holds the exclusive lock.
void release_reserve(const Layout& layout);

}  // namespace ckptdb::engine
