#pragma once

// The words of a dtype, which are the units that codecs and byte swaps work on.

#include <cstdint>

#include "ckptdb/dtype.hpp"

namespace ckptdb::engine {

/// Bytes in each number of an item, which is the unit of byte order: half of a complex item.
[[nodiscard]] std::uint64_t word_size(DType dtype);

/// Whether each number is a float of two bytes or more, whose top bit is its sign.
[[nodiscard]] bool is_wide_float(DType dtype);

}  // namespace ckptdb::engine
