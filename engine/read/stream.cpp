#include "read/stream.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/shape.hpp"
#include "io/buffer.hpp"
#include "read/read_plan.hpp"

namespace ckptdb::engine {

void stream_tensor(const PinnedSnapshot& snapshot, const TensorRecord& holder,
                   const std::function<void(ByteView)>& sink) {
  constexpr std::uint64_t kPieceBytes = 32 * kMiB;
  const DType dtype = holder.info.dtype;
  const Shape& shape = holder.info.shape;
  const Strides strides = row_major_strides(dtype, shape);
  const std::uint64_t total = byte_size(dtype, shape);
  Buffer buffer;
  for (std::uint64_t done = 0; done < total;) {
    // One index of each outer dimension, then as many as fit of the first whose rows are short.
    Slice slice;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      const auto stride = static_cast<std::uint64_t>(strides[dim]);
      const std::uint64_t start = done / stride % shape[dim];
      const std::uint64_t count = std::max<std::uint64_t>(1, kPieceBytes / stride);
      slice.push_back({start, std::min(shape[dim], start + count)});
      if (stride <= kPieceBytes) {
        break;
      }
    }
    const Shape piece_shape = shape_of(complete_slice(slice, shape));
    const auto piece = buffer.take(byte_size(dtype, piece_shape));
    ReadPlan plan(snapshot);
    plan.add(holder, slice, Tensor::view(dtype, piece_shape, piece));
    plan.run({});
    sink(piece);
    done += piece.size();
  }
}

}  // namespace ckptdb::engine
