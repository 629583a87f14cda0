#pragma once

// Item counts and strides of tensors, and their types as messages show them.

#include <cstdint>
#include <string>

#include "ckptdb/tensor.hpp"

namespace ckptdb::engine {

/// For a shape that byte_size() has accepted, so that nothing overflows.
[[nodiscard]] std::uint64_t item_count(const Shape& shape);

/// For a shape that byte_size() has accepted.
[[nodiscard]] Strides row_major_strides(DType dtype, const Shape& shape);

/// The strides of a tensor in memory, spelled out. Throws InvalidArgument if it is malformed.
[[nodiscard]] Strides strides_of(const Tensor& tensor, const Memory& memory);

/// As messages show a tensor's type: "float32 [768, 3]".
[[nodiscard]] std::string describe_type(DType dtype, const Shape& shape);

}  // namespace ckptdb::engine
