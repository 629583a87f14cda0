#pragma once

#include <string>
#include <string_view>

#include "ckptdb/ckptdb.hpp"

// Parts of one snapshot as something that another can be saved from. What they return keeps the
// snapshot pinned.

namespace ckptdb::formats {

/// A tree of `snapshot` whose tensors are read from there. `name` is what it will be called.
[[nodiscard]] Value carried_over(const Snapshot& snapshot, const Value& tree,
                                 const std::string& name);
[[nodiscard]] Attachments carried_attachments(const Snapshot& snapshot);

/// Its tree, but for a top-level key if it has that.
[[nodiscard]] Value tree_without(const Snapshot& snapshot, std::string_view key);

}  // namespace ckptdb::formats
