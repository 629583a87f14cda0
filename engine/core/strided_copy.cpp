#include "core/strided_copy.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "ckptdb/limits.hpp"
#include "core/shape.hpp"
#include "core/word_size.hpp"

namespace ckptdb::engine {
namespace {

constexpr std::int64_t times(std::uint64_t count, std::int64_t stride) {
  return static_cast<std::int64_t>(count) * stride;
}

/// `Size` is a std::integral_constant for the common sizes, which turns the memcpy into one move.
template <typename Size>
void copy_items(const std::byte* from, std::int64_t from_stride, std::byte* to,
                std::int64_t to_stride, std::uint64_t count, Size size) {
  for (std::uint64_t at = 0; at < count; ++at) {
    std::memcpy(to + times(at, to_stride), from + times(at, from_stride), size);
  }
}

template <std::size_t kSize>
using Fixed = std::integral_constant<std::size_t, kSize>;

}  // namespace

StridedCopy::StridedCopy(DType dtype, const Shape& shape, const Strides& from, const Strides& to,
                         bool swap_bytes)
    : item_size_(item_size(dtype)), swapped_word_(swap_bytes ? word_size(dtype) : 1) {
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] == 1) {
      continue;
    }
    if (!dimensions_.empty()) {
      Dimension& inner = dimensions_.back();
      if (from[dim] == times(inner.length, inner.from) &&
          to[dim] == times(inner.length, inner.to)) {
        inner.length *= shape[dim];
        continue;
      }
    }
    dimensions_.push_back({shape[dim], from[dim], to[dim]});
  }
  const auto dense = static_cast<std::int64_t>(item_size_);
  if (dimensions_.empty()) {
    dimensions_.push_back({1, dense, dense});
  }
  is_plain_ = dimensions_.size() == 1 && dimensions_[0].from == dense &&
              dimensions_[0].to == dense && swapped_word_ == 1;
}

void StridedCopy::run(std::uint64_t first, std::uint64_t count, const std::byte* from,
                      std::int64_t from_origin, std::byte* to, std::int64_t to_origin) const {
  std::array<std::uint64_t, limits::kRank> index{};
  const auto advance = [&](std::uint64_t items) {
    for (std::size_t dim = 0; dim < dimensions_.size() && items > 0; ++dim) {
      const Dimension& dimension = dimensions_[dim];
      const std::uint64_t next = (index[dim] + items) % dimension.length;
      items = (index[dim] + items) / dimension.length;
      from_origin += times(next, dimension.from) - times(index[dim], dimension.from);
      to_origin += times(next, dimension.to) - times(index[dim], dimension.to);
      index[dim] = next;
    }
  };
  for (std::uint64_t skip = first; count > 0; count -= skip) {
    advance(skip);
    skip = std::min(count, dimensions_[0].length - index[0]);
    copy_row(from + from_origin, to + to_origin, skip);
  }
}

void StridedCopy::copy_row(const std::byte* from, std::byte* to, std::uint64_t count) const {
  const Dimension& row = dimensions_[0];
  const auto dense = static_cast<std::int64_t>(item_size_);
  if (row.from == dense && row.to == dense) {
    std::memcpy(to, from, count * item_size_);
  } else if (item_size_ == 1) {
    copy_items(from, row.from, to, row.to, count, Fixed<1>());
  } else if (item_size_ == 2) {
    copy_items(from, row.from, to, row.to, count, Fixed<2>());
  } else if (item_size_ == 4) {
    copy_items(from, row.from, to, row.to, count, Fixed<4>());
  } else if (item_size_ == 8) {
    copy_items(from, row.from, to, row.to, count, Fixed<8>());
  } else {
    copy_items(from, row.from, to, row.to, count, item_size_);
  }
  if (swapped_word_ == 1) {
    return;
  }
  for (std::uint64_t at = 0; at < count; ++at) {
    std::byte* item = to + times(at, row.to);
    for (std::byte* word = item; word < item + item_size_; word += swapped_word_) {
      std::reverse(word, word + swapped_word_);
    }
  }
}

}  // namespace ckptdb::engine
