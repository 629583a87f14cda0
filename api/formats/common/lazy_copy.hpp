#pragma once

// Turns parts of one snapshot into a state from which another snapshot can be saved. Tensors are
// read only during that save, and keep the first snapshot pinned. Ties and links are preserved.

#include <string>
#include <string_view>

#include "ckptdb/ckptdb.hpp"

namespace ckptdb::formats {

/// A tree of `snapshot` whose tensors are read from there. `name` is what it will be called.
[[nodiscard]] Value lazy_copy(const Snapshot& snapshot, const Value& tree, const std::string& name);
[[nodiscard]] Attachments copy_of_attachments(const Snapshot& snapshot);

/// Its tree, but for a top-level key if it has that.
[[nodiscard]] Value tree_without(const Snapshot& snapshot, std::string_view key);

}  // namespace ckptdb::formats
