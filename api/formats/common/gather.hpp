#pragma once

// Reads strided, permuted or sliced tensors of a foreign file as row-major bytes, in bounded
// memory.

#include <cstdint>
#include <functional>
#include <span>

#include "common/blob.hpp"

namespace ckptdb::formats {

/// Fills `out`, row-major, with a slice that has a range for every dimension.
using SliceReader = std::function<void(const Slice& slice, std::span<std::byte> out)>;

/// A ByteSource that asks for a few rectangular slices each time.
[[nodiscard]] ByteSource by_slices(DType dtype, Shape shape, SliceReader read);

/// In bytes, of a shape that byte_size() has accepted.
[[nodiscard]] Shape row_major_steps(DType dtype, const Shape& shape);
[[nodiscard]] Shape lengths_in(const Slice& slice);

/// Items in a blob that go to memory. Steps are bytes from one item to the next.
struct StridedRead {
  std::uint64_t item_size;
  Shape lengths;
  std::uint64_t from;
  Shape from_steps;
  std::byte* to;
  Shape to_steps;
};

/// The items must lie within the blob.
void gather(const Blob& blob, const StridedRead& items);

/// The same tensor, but `change` is applied to each run of whole items that is read from it.
[[nodiscard]] Tensor with_items_changed(Tensor tensor,
                                        std::function<void(std::span<std::byte>)> change);

/// A view of a blob, with its `dim_order` if it is permuted. The offset and strides count items.
/// Throws Corruption if it reaches outside.
[[nodiscard]] Tensor strided_tensor(const Blob& blob, DType dtype, const Shape& shape,
                                    std::uint64_t offset, const Shape& strides);

}  // namespace ckptdb::formats
