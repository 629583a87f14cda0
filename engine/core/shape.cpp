#include "core/shape.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/fail.hpp"

namespace ckptdb::engine {

std::uint64_t item_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies<>());
}

Strides row_major_strides(DType dtype, const Shape& shape) {
  Strides strides(shape.size());
  std::uint64_t stride = item_size(dtype);
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = static_cast<std::int64_t>(stride);
    stride *= std::max<std::uint64_t>(shape[dim], 1);
  }
  return strides;
}

Strides strides_of(const Tensor& tensor, const Memory& memory) {
  if (byte_size(tensor.dtype, tensor.shape) > 0 && memory.data == nullptr) {
    fail(ErrorCode::InvalidArgument, "its data pointer is null");
  }
  if (memory.strides.empty()) {
    return row_major_strides(tensor.dtype, tensor.shape);
  }
  if (memory.strides.size() != tensor.shape.size()) {
    fail(ErrorCode::InvalidArgument, "it has {} dimensions but {} strides", tensor.shape.size(),
         memory.strides.size());
  }
  return memory.strides;
}

std::string describe_type(DType dtype, const Shape& shape) {
  return fmt::format("{} [{}]", dtype_name(dtype), fmt::join(shape, ", "));
}

}  // namespace ckptdb::engine
