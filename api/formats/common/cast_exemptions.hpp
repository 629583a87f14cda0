#pragma once

// Finds the tensors that a cast would spoil, and not merely round: counts, rates, the scales of
// quantized weights, and an optimizer's moments where the range is too small for them.

#include <string>
#include <unordered_set>

#include "ckptdb/value.hpp"

namespace ckptdb::formats {

/// The names of those tensors in a snapshot's tree.
[[nodiscard]] std::unordered_set<std::string> exempt_from_cast(const Value& state, DType dtype);

}  // namespace ckptdb::formats
