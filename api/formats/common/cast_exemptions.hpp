#pragma once

// Finds the tensors that a cast would spoil, and not merely round: counts, rates, the scales of
// quantized weights, and an optimizer's moments where the range is too small for them.

#include <string>
#include <unordered_set>

#include "ckptdb/snapshot.hpp"

namespace ckptdb::formats {

/// The names that those tensors have in the snapshot's tree. A tensor that the model shares, as it
/// does a master weight with its optimizer, is exempt only if it is so in the model.
[[nodiscard]] std::unordered_set<std::string> exempt_from_cast(const Snapshot& snapshot,
                                                               DType dtype);

}  // namespace ckptdb::formats
