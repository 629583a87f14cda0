#pragma once

#include "ckptdb/options.hpp"
#include "ckptdb/value.hpp"

namespace ckptdb::engine {

/// The selected part of `tree` as a tree of its own: each link in it leads to a container or
/// tagged value that comes earlier. Throws NotFound for an unknown root, or if no glob matches.
[[nodiscard]] Value select(const Value& tree, const Selection& selection);

}  // namespace ckptdb::engine
