#pragma once

// Filling a caller's tree of tensors by name. Every name, dtype, shape and tie is checked before
// the first byte is written.

#include <memory>

#include "ckptdb/options.hpp"
#include "ckptdb/value.hpp"
#include "history/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// Fills the tensors of `state`, after checking every name, dtype, shape and tie. `since` is what
/// they hold now, or null. If `options` gives it by a name, which may have moved, that is checked.
LoadStatus load_into(const PinnedSnapshot& snapshot, const Value& state,
                     const PinnedSnapshot* since, const LoadIntoOptions& options);

/// The snapshot that the caller's tensors hold. Null if it has been removed or is damaged, in which
/// case everything has to be read. Throws NotFound if there has never been one.
[[nodiscard]] Pin try_pin_earlier(const StoreFolder& store, const Ref& ref);

}  // namespace ckptdb::engine
