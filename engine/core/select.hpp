#pragma once

// Taking part of a state tree, by a root and globs. Each result is a valid tree of its own: no link
// in it leads to a node that was left out.

#include <optional>
#include <span>
#include <string>

#include "ckptdb/options.hpp"
#include "core/tree.hpp"

namespace ckptdb::engine {

/// The selected part of `tree`, in which each link leads to an earlier container or tagged value.
/// Throws NotFound for an unknown root, or if no glob matches. `tree` is the node `name` of
/// the state, which is the selection's root or lies above it.
[[nodiscard]] Value select(const Value& tree, const LinkTargets& targets,
                           const Selection& selection, std::string_view name = "");

/// `tree` without the nodes whose names match, and without the containers that this empties. The
/// other containers are left as select() leaves them, except that an OrderedDict keeps its tag.
/// Returns nothing if no name matches.
[[nodiscard]] std::optional<Value> without_matches(const Value& tree,
                                                   std::span<const std::string> globs);

}  // namespace ckptdb::engine
