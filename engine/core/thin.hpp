#pragma once

#include <optional>
#include <span>
#include <string>

#include "ckptdb/value.hpp"

namespace ckptdb::engine {

/// `tree` without the nodes whose names match, and without the containers that this empties. What
/// is left around them is as select() leaves it, but that an OrderedDict stays one. Nothing if no
/// name matches.
[[nodiscard]] std::optional<Value> thin(const Value& tree, std::span<const std::string> globs);

}  // namespace ckptdb::engine
