#pragma once

// Item counts and strides of tensors, and their types as messages show them.

#include <cstdint>
#include <string>

#include "ckptdb/tensor.hpp"

namespace ckptdb::engine {

/// `shape` must have passed byte_size(), so that nothing overflows.
[[nodiscard]] std::uint64_t item_count(const Shape& shape);

/// `shape` must have passed byte_size().
[[nodiscard]] Strides row_major_strides(DType dtype, const Shape& shape);

/// The tensor's strides, row-major if none are given. Throws InvalidArgument for a bad tensor.
[[nodiscard]] Strides strides_of(const Tensor& tensor, const Memory& memory);

/// As messages show a tensor's type: "float32 [768, 3]".
[[nodiscard]] std::string describe_type(DType dtype, const Shape& shape);

}  // namespace ckptdb::engine
