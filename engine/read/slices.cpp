#include "read/slices.hpp"

#include <algorithm>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/shape.hpp"
#include "io/region.hpp"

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
  // Finds the last item that starts before `offset`, one dimension at a time.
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

Memory writable_memory(const Tensor& into, DType dtype, const Shape& shape) {
  if (into.dtype != dtype || into.shape != shape) {
    fail(ErrorCode::InvalidArgument, "it gives {}, but the destination is {}",
         describe_type(dtype, shape), describe_type(into.dtype, into.shape));
  }
  const auto* given = std::get_if<Memory>(&into.data);
  if (given == nullptr || !given->writable) {
    fail(ErrorCode::InvalidArgument, "the destination is read-only");
  }
  Memory memory = *given;
  memory.strides = strides_of(into, memory);
  for (std::size_t dim = 0; dim < shape.size() && item_count(shape) > 0; ++dim) {
    if (shape[dim] > 1 && memory.strides[dim] == 0) {
      fail(ErrorCode::InvalidArgument, "the destination is broadcast, so its items overlap");
    }
  }
  if (memory.untouched && !memory.device && memory.strides == row_major_strides(dtype, shape)) {
    prefer_huge_pages({const_cast<std::byte*>(memory.data), byte_size(dtype, shape)});
  }
  return memory;
}

BoxDestination::BoxDestination(DType dtype, BoxSlice part, const Memory& memory, bool is_also_read)
    : slice(std::move(part)),
      item_size(ckptdb::item_size(dtype)),
      word_size(engine::word_size(dtype)),
      // Memory::writable is the caller's word that the items are not really const.
      first_item(const_cast<std::byte*>(memory.data)),
      scatter(dtype, slice.shape(), slice.strides(),
              memory.device ? row_major_strides(dtype, slice.shape()) : memory.strides,
              memory.big_endian),
      access(memory.device) {
  for (std::size_t dim = 0; dim < memory.strides.size() && first_item != nullptr; ++dim) {
    first_item += static_cast<std::int64_t>(slice.position()[dim]) * memory.strides[dim];
  }
  if (access) {
    on_device.emplace(*access, std::exchange(first_item, nullptr), dtype, slice.shape(),
                      memory.strides);
  } else if (is_also_read) {
    gather.emplace(dtype, slice.shape(), memory.strides, slice.strides(), memory.big_endian);
  }
}

PageDestination::PageDestination(const BoxDestination& box, ByteRange page)
    : box_(&box),
      page_(page),
      first_(box.slice.items_before(page.offset)),
      count_(box.slice.items_before(page.end()) - first_) {}

std::span<std::byte> PageDestination::whole() const {
  const bool is_plain = box_->first_item != nullptr && box_->scatter.is_plain() &&
                        count_ * box_->item_size == page_.size;
  return is_plain ? std::span(box_->first_item + first_ * box_->item_size, page_.size)
                  : std::span<std::byte>();
}

std::int64_t PageDestination::origin() const {
  return static_cast<std::int64_t>(box_->slice.offset_of(0) - page_.offset);
}

void PageDestination::fill_from(ByteView page, DeviceWrites& writes) const {
  if (box_->on_device) {
    writes.transfer.upload(*box_->on_device, first_ * box_->item_size,
                           items_of(page, writes.items));
  } else if (box_->first_item != nullptr) {
    box_->scatter.run(first_, count_, page.data(), origin(), box_->first_item, 0);
  }
}

void PageDestination::add_on_device(ByteView difference, DeviceWrites& writes) const {
  const ByteView items = items_of(difference, writes.items);
  writes.zeros.resize(std::max(writes.zeros.size(), items.size()));
  const ByteView zeros = ByteView(writes.zeros).first(items.size());
  writes.transfer.add(box_->on_device.value(), first_ * box_->item_size,
                      writes.finder.find(zeros, items, box_->word_size, items.size()).value());
}

ByteView PageDestination::items_of(ByteView page, Buffer& scratch) const {
  const std::uint64_t size = count_ * box_->item_size;
  if (size == page.size()) {
    return page;
  }
  const auto items = scratch.take(size);
  box_->scatter.run(first_, count_, page.data(), origin(), items.data(),
                    -static_cast<std::int64_t>(first_ * box_->item_size));
  return items;
}

void PageDestination::copy_to(std::span<std::byte> page) const {
  box_->gather.value().run(first_, count_, box_->first_item, 0, page.data(), origin());
}

}  // namespace ckptdb::engine
