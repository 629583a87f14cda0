#include "read/box_slice.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/shape.hpp"

namespace ckptdb::engine {
namespace {

/// How many of a range's indices are below `limit`.
std::uint64_t count_below(const Range& range, std::uint64_t limit) {
  const std::uint64_t stop = std::min(range.stop, limit);
  return stop <= range.start ? 0 : divide_up(stop - range.start, range.step);
}

}  // namespace

Slice complete_slice(const Slice& slice, const Shape& shape) {
  if (slice.size() > shape.size()) {
    fail(ErrorCode::OutOfRange, "{} ranges are too many for {} dimensions", slice.size(),
         shape.size());
  }
  Slice complete = slice;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (dim >= slice.size()) {
      complete.push_back({0, shape[dim]});
    }
    const Range& range = complete[dim];
    if (range.step == 0 || range.start > range.stop || range.stop > shape[dim]) {
      fail(ErrorCode::OutOfRange, "{}:{}:{} is out of range for dimension {}, of length {}",
           range.start, range.stop, range.step, dim, shape[dim]);
    }
  }
  return complete;
}

Shape shape_of(const Slice& slice) {
  Shape shape;
  for (const Range& range : slice) {
    shape.push_back(count_below(range, range.stop));
  }
  return shape;
}

std::optional<BoxSlice> BoxSlice::intersect(DType dtype, const Box& box, const Slice& slice) {
  BoxSlice part;
  part.strides_ = row_major_strides(dtype, box.shape);
  for (std::size_t dim = 0; dim < slice.size(); ++dim) {
    const Range& range = slice[dim];
    const std::uint64_t skipped = count_below(range, box.offset[dim]);
    const std::uint64_t count = count_below(range, box.offset[dim] + box.shape[dim]) - skipped;
    if (count == 0) {
      return std::nullopt;
    }
    const std::uint64_t first = range.start + skipped * range.step - box.offset[dim];
    part.origin_ += first * static_cast<std::uint64_t>(part.strides_[dim]);
    // A step that is never taken may be large enough to overflow.
    part.strides_[dim] *= static_cast<std::int64_t>(count > 1 ? range.step : 1);
    part.shape_.push_back(count);
    part.position_.push_back(skipped);
    part.item_count_ *= count;
  }
  return part;
}

std::uint64_t BoxSlice::offset_of(std::uint64_t item) const {
  std::uint64_t offset = origin_;
  for (std::size_t dim = shape_.size(); dim-- > 0; item /= shape_[dim]) {
    offset += item % shape_[dim] * static_cast<std::uint64_t>(strides_[dim]);
  }
  return offset;
}

std::uint64_t BoxSlice::items_before(std::uint64_t offset) const {
  if (offset <= origin_) {
    return 0;
  }
  // Finds the last such item, one dimension at a time.
  std::uint64_t reach = offset - 1 - origin_;
  std::uint64_t last = 0;
  for (std::size_t dim = 0; dim < shape_.size(); ++dim) {
    const auto stride = static_cast<std::uint64_t>(strides_[dim]);
    const std::uint64_t index = std::min(reach / stride, shape_[dim] - 1);
    reach -= index * stride;
    last = last * shape_[dim] + index;
  }
  return last + 1;
}

}  // namespace ckptdb::engine
