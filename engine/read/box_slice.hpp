#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ckptdb/tensor.hpp"
#include "format/box.hpp"

namespace ckptdb::engine {

/// `slice` with a range for every dimension. Throws OutOfRange.
[[nodiscard]] Slice complete_slice(const Slice& slice, const Shape& shape);

/// The length of each range.
[[nodiscard]] Shape shape_of(const Slice& slice);

/// The items of a slice that lie in one box. Numbered in row-major order, they also rise in the
/// box's bytes, so every page holds one consecutive run of them.
class BoxSlice {
 public:
  /// Nothing if the slice misses the box. `slice` is complete.
  [[nodiscard]] static std::optional<BoxSlice> intersect(DType dtype, const Box& box,
                                                         const Slice& slice);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::uint64_t item_count() const { return item_count_; }
  /// The index of the first item in the result of the whole slice.
  [[nodiscard]] const Shape& position() const { return position_; }
  /// Between the items, in the box's bytes.
  [[nodiscard]] const Strides& strides() const { return strides_; }

  /// Where in the box's bytes an item starts.
  [[nodiscard]] std::uint64_t offset_of(std::uint64_t item) const;
  /// How many items start before this offset in the box's bytes.
  [[nodiscard]] std::uint64_t items_before(std::uint64_t offset) const;

 private:
  Shape shape_;
  Shape position_;
  Strides strides_;
  std::uint64_t origin_ = 0;
  std::uint64_t item_count_ = 1;
};

}  // namespace ckptdb::engine
