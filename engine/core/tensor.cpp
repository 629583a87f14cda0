#include "ckptdb/tensor.hpp"

#include <algorithm>
#include <utility>

#include "ckptdb/limits.hpp"
#include "core/fail.hpp"
#include "core/shape.hpp"

namespace ckptdb {

using engine::fail;

std::uint64_t byte_size(DType dtype, const Shape& shape) {
  if (shape.size() > limits::kRank) {
    fail(ErrorCode::InvalidArgument, "a tensor may have {} dimensions, not {}", limits::kRank,
         shape.size());
  }
  // Empty dimensions count as length 1 here, so that an empty tensor's strides also fit the limit.
  std::uint64_t extent = item_size(dtype);
  for (const std::uint64_t length : shape) {
    if (__builtin_mul_overflow(extent, std::max<std::uint64_t>(length, 1), &extent) ||
        extent > limits::kTensorBytes) {
      fail(ErrorCode::InvalidArgument, "{} is past the limit of {} bytes for a tensor",
           engine::describe_type(dtype, shape), limits::kTensorBytes);
    }
  }
  return item_size(dtype) * engine::item_count(shape);
}

Tensor Tensor::view(DType dtype, Shape shape, std::span<const std::byte> bytes) {
  if (const std::uint64_t size = byte_size(dtype, shape); size != bytes.size()) {
    fail(ErrorCode::InvalidArgument, "{} takes {} bytes, not {}",
         engine::describe_type(dtype, shape), size, bytes.size());
  }
  return {.dtype = dtype, .shape = std::move(shape), .data = Memory{.data = bytes.data()}};
}

Tensor Tensor::view(DType dtype, Shape shape, std::span<std::byte> bytes) {
  Tensor tensor = view(dtype, std::move(shape), std::span<const std::byte>(bytes));
  std::get<Memory>(tensor.data).writable = true;
  return tensor;
}

}  // namespace ckptdb
