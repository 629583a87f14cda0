#pragma once

// Slices of tensors: which items of a box a slice takes, and where in the caller's memory the items
// of each page go.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "ckptdb/tensor.hpp"
#include "core/strided_copy.hpp"
#include "device/transfer.hpp"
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
  /// The strides between the slice's items, in the box's bytes.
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

/// The memory of `into`, with its strides. Throws InvalidArgument unless it can take these items.
[[nodiscard]] Memory writable_memory(const Tensor& into, DType dtype, const Shape& shape);

/// One box's share of a slice, and the memory that it goes to.
struct BoxDestination {
  /// `memory` is for the whole slice, and has no data if the items go nowhere.
  BoxDestination(DType dtype, BoxSlice part, const Memory& memory, bool is_also_read);

  BoxSlice slice;
  std::uint64_t item_size;
  std::uint64_t word_size;
  std::byte* first_item;
  StridedCopy scatter;
  std::optional<StridedCopy> gather;
  /// Set if the memory is on a GPU. `scatter` then only puts the items side by side, on the host.
  std::optional<DeviceTensor> on_device;
  std::shared_ptr<DeviceAccess> access;  ///< What `on_device` needs.
};

/// One thread's writes to memory on GPUs, which take effect by `transfer.finish()`.
struct DeviceWrites {
  DeviceTransfer transfer{};
  Buffer items{};
  ChangeFinder finder{};
  Bytes zeros{};
};

/// One page's share of a BoxDestination, which must outlive it.
class PageDestination {
 public:
  PageDestination(const BoxDestination& box, ByteRange page);

  [[nodiscard]] std::uint64_t page_size() const { return page_.size; }
  /// Whether the slice takes none of the page's items.
  [[nodiscard]] bool is_empty() const { return count_ == 0; }
  /// The memory for the page, if that takes all of it as it is. Otherwise empty.
  [[nodiscard]] std::span<std::byte> whole() const;

  [[nodiscard]] bool is_on_device() const { return box_->on_device.has_value(); }
  [[nodiscard]] std::uint64_t word_size() const { return box_->word_size; }

  /// Copies the slice's items out of `page`.
  void fill_from(ByteView page, DeviceWrites& writes) const;
  /// Adds each word of `difference`, which is as long as the page, to the memory on a GPU. Only the
  /// words that are not zero cross.
  void add_on_device(ByteView difference, DeviceWrites& writes) const;
  /// Copies the memory's items to their places in `page`. The box must be one that is also read.
  void copy_to(std::span<std::byte> page) const;

 private:
  [[nodiscard]] std::int64_t origin() const;
  /// The slice's items in `page`, side by side, for memory on a GPU.
  [[nodiscard]] ByteView items_of(ByteView page, Buffer& scratch) const;

  const BoxDestination* box_;
  ByteRange page_;
  std::uint64_t first_;
  std::uint64_t count_;
};

}  // namespace ckptdb::engine
