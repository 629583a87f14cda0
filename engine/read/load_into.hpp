#pragma once

// Filling a caller's tensors by name, and bringing them up to date from an earlier snapshot. Every
// name, dtype, shape and tie is checked before the first byte is written.

#include <span>

#include "ckptdb/options.hpp"
#include "ckptdb/value.hpp"
#include "history/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// Fills the tensors of `state`. `since` is the snapshot that they hold now, or null. If `options`
/// gives `since` by a name, which may have moved, the tensors are hashed to make sure.
LoadStatus load_into(const PinnedSnapshot& snapshot, const Value& state,
                     const PinnedSnapshot* since, const LoadIntoOptions& options);

/// As Snapshot::update().
void update(const PinnedSnapshot& snapshot, std::span<const ReadRequest> requests,
            const PinnedSnapshot& since, const UpdateOptions& options);

/// Pins the snapshot that the caller's tensors hold. Null if it has been removed or is damaged, in
/// which case everything has to be read. Throws NotFound if `ref` never named a snapshot.
[[nodiscard]] Pin try_pin_earlier(const OpenStore& store, const Ref& ref);

}  // namespace ckptdb::engine
