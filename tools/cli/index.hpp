#pragma once

// Parses the NumPy-style index with which `ckptdb show` picks a part of a tensor. The slice that
// results always lies within the tensor's shape.

#include <string_view>
#include <vector>

#include "ckptdb/tensor.hpp"

namespace ckptdb::cli {

struct Index {
  Slice slice;                ///< A range for every dimension.
  std::vector<bool> is_kept;  ///< False for a dimension that one number picked from.
};

/// Reads an index as NumPy writes it, such as "3, :8, -4::2" or "..., 0", with positive steps.
/// Throws WrongUsage, or OutOfRange if a single number lies outside the shape.
[[nodiscard]] Index parse_index(std::string_view text, const Shape& shape);

}  // namespace ckptdb::cli
