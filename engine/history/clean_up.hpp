#pragma once

// Garbage collection. A file is removed only if no listed snapshot, pin or lease needs it, as seen
// under the store's lock and from the files alone.

#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// Leaves a note that there may be space to reclaim, so that a crash only delays it.
/// The caller holds the exclusive lock.
void request_clean_up(const Layout& layout);

/// Removes what no snapshot, pin or commit in progress needs, and nothing that it does not
/// recognise. Throws Corruption, having removed nothing, if it cannot read a manifest.
void clean_up(const StoreFolder& store);

/// Cleans up if that has been requested, or a writer has died. It costs one short listing if not.
/// It is housekeeping beside some other call, so a failure only leaves it for next time.
void clean_up_if_due(const StoreFolder& store);

}  // namespace ckptdb::engine
