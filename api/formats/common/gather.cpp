#include "common/gather.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace ckptdb::formats {
namespace {

void copy_items(const StridedRead& items, std::size_t dim, const std::byte* from, std::byte* to) {
  const bool is_last = dim + 1 == items.lengths.size();
  if (dim == items.lengths.size()) {
    std::memcpy(to, from, items.item_size);
  } else if (is_last && items.from_steps[dim] == items.item_size) {
    std::memcpy(to, from, items.lengths[dim] * items.item_size);
  } else {
    for (std::uint64_t at = 0; at < items.lengths[dim]; ++at) {
      copy_items(items, dim + 1, from + at * items.from_steps[dim], to + at * items.to_steps[dim]);
    }
  }
}

Properties order_of_dimensions(const Shape& shape, const Shape& strides) {
  std::vector<std::int64_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::int64_t dim) {
    const auto at = static_cast<std::size_t>(dim);
    return std::pair(~strides[at], shape[at] == 1);
  });
  // A broadcast tensor has no order.
  return std::ranges::is_sorted(order) || std::ranges::count(strides, 0U) > 0
             ? Properties()
             : Properties{{"dim_order", order}};
}

}  // namespace

ByteSource by_slices(DType dtype, Shape shape, SliceReader read) {
  auto steps = row_major_steps(dtype, shape);
  return [item = item_size(dtype), steps = std::move(steps), shape = std::move(shape),
          read = std::move(read)](std::uint64_t offset, std::span<std::byte> out) {
    while (!out.empty()) {
      // One index of each outer dimension, then as many as fit of the first whose rows fit whole.
      Slice slice;
      std::uint64_t size = 0;
      for (std::size_t dim = 0; dim < shape.size(); ++dim) {
        const std::uint64_t start = offset / steps[dim] % shape[dim];
        const std::uint64_t fitting = offset % steps[dim] == 0 ? out.size() / steps[dim] : 0;
        const std::uint64_t count =
            std::min(shape[dim] - start, std::max<std::uint64_t>(fitting, 1));
        slice.push_back({start, start + count});
        size = size == 0 && fitting > 0 ? count * steps[dim] : size;
      }
      size = std::max(size, item);
      read(slice, out.first(size));
      offset += size;
      out = out.subspan(size);
    }
  };
}

Shape row_major_steps(DType dtype, const Shape& shape) {
  Shape steps(shape.size());
  std::uint64_t step = item_size(dtype);
  for (std::size_t dim = shape.size(); dim-- > 0; step *= std::max<std::uint64_t>(shape[dim], 1)) {
    steps[dim] = step;
  }
  return steps;
}

Shape lengths_in(const Slice& slice) {
  Shape lengths;
  for (const Range& range : slice) {
    lengths.push_back(range.stop - range.start);
  }
  return lengths;
}

void gather(const Blob& blob, const StridedRead& items) {
  constexpr std::uint64_t kShortestRead = 32768;
  constexpr std::uint64_t kLongestRead = 4U << 20U;
  std::uint64_t span = items.item_size;
  std::uint64_t wanted = items.item_size;
  Shape extents;
  for (std::size_t dim = 0; dim < items.lengths.size(); ++dim) {
    span += extents.emplace_back((items.lengths[dim] - 1) * items.from_steps[dim]);
    wanted *= items.lengths[dim];
  }
  if (span <= std::clamp(4 * wanted, kShortestRead, kLongestRead)) {
    Bytes bytes(span);
    blob.read(items.from, bytes);
    copy_items(items, 0, bytes.data(), items.to);
    return;
  }
  // Too much of it would be read in vain, so it is halved where it reaches furthest.
  const auto dim = static_cast<std::size_t>(std::ranges::max_element(extents) - extents.begin());
  const std::uint64_t first = items.lengths[dim] / 2;
  StridedRead half = items;
  half.lengths[dim] = first;
  gather(blob, half);
  half.lengths[dim] = items.lengths[dim] - first;
  half.from += first * items.from_steps[dim];
  half.to += first * items.to_steps[dim];
  gather(blob, half);
}

Tensor with_items_changed(Tensor tensor, std::function<void(std::span<std::byte>)> change) {
  tensor.data = [read = std::get<ByteSource>(tensor.data), change = std::move(change)](
                    std::uint64_t offset, std::span<std::byte> out) {
    read(offset, out);
    change(out);
  };
  return tensor;
}

Tensor strided_tensor(const Blob& blob, DType dtype, const Shape& shape, std::uint64_t offset,
                      const Shape& strides) {
  const std::uint64_t item = item_size(dtype);
  if (strides.size() != shape.size()) {
    malformed("a tensor has {} dimensions and {} strides", shape.size(), strides.size());
  }
  if (byte_size(dtype, shape) == 0) {
    return blob.tensor_at(0, dtype, shape);
  }
  const std::uint64_t items = blob.size / item;
  std::uint64_t room = offset < items ? items - offset : 0;
  const Shape dense = row_major_steps(dtype, shape);
  Shape steps = dense;
  for (std::size_t dim = 0; dim < shape.size() && room > 0; ++dim) {
    if (shape[dim] > 1) {
      room = strides[dim] <= room / (shape[dim] - 1) ? room - (shape[dim] - 1) * strides[dim] : 0;
      steps[dim] = strides[dim] * item;
    }
  }
  if (room == 0) {
    malformed("a tensor reaches outside its storage of {} elements", items);
  }
  Tensor tensor =
      steps == dense ? blob.tensor_at(offset * item, dtype, shape) : Tensor{dtype, shape};
  if (steps != dense) {
    tensor.data = by_slices(dtype, shape, [=](const Slice& slice, std::span<std::byte> out) {
      std::uint64_t from = offset * item;
      for (std::size_t dim = 0; dim < slice.size(); ++dim) {
        from += slice[dim].start * steps[dim];
      }
      const Shape lengths = lengths_in(slice);
      gather(blob, {item, lengths, from, steps, out.data(), row_major_steps(dtype, lengths)});
    });
  }
  // A channels-last weight of 1x1 kernels is dense both ways, and its strides tell which.
  if (steps != dense || shape.size() >= 4) {
    tensor.attributes = order_of_dimensions(shape, strides);
  }
  return tensor;
}

}  // namespace ckptdb::formats
