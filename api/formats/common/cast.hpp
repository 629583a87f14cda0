#pragma once

// Casts between float16, bfloat16, float32 and float64. It rounds to the nearest value, and a tie
// to the even one, as PyTorch does.

#include <cstddef>
#include <span>
#include <string_view>

#include "ckptdb/dtype.hpp"

namespace ckptdb::formats {

/// Whether it is one of those four.
[[nodiscard]] bool can_be_cast(DType dtype);

/// `out` has room for as many items as `items` has. Throws Unsupported, and names the tensor
/// `name`, if a finite value would become infinite.
void cast_items(std::string_view name, DType from, std::span<const std::byte> items, DType to,
                std::span<std::byte> out);

}  // namespace ckptdb::formats
