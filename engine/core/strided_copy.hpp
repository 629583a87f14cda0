#pragma once

// Copying between a tensor in the caller's memory, with any strides and byte order, and the row-
// major, little-endian bytes that a store keeps.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ckptdb/tensor.hpp"
#include "codec/bytes.hpp"

namespace ckptdb::engine {

/// Copies any run of items between two layouts of one shape. A save gathers a page from the
/// caller's strides this way, and a read scatters a page into them.
class StridedCopy {
 public:
  StridedCopy(DType dtype, const Shape& shape, const Strides& from, const Strides& to,
              bool swap_bytes);

  /// Whether every run of items is one memcpy.
  [[nodiscard]] bool is_plain() const { return is_plain_; }

  /// Copies `count` items from the `first` on, numbered in row-major order. Each origin is where
  /// item 0 would be, relative to its pointer; only the items copied need to exist.
  void run(std::uint64_t first, std::uint64_t count, const std::byte* from,
           std::int64_t from_origin, std::byte* to, std::int64_t to_origin) const;

 private:
  struct Dimension {
    std::uint64_t length;
    std::int64_t from;
    std::int64_t to;
  };

  void copy_row(const std::byte* from, std::byte* to, std::uint64_t count) const;

  std::vector<Dimension> dimensions_;  ///< Innermost first, merged where possible, never empty.
  std::uint64_t item_size_;
  std::uint64_t swapped_word_;  ///< 1 if bytes keep their order.
  bool is_plain_ = false;
};

}  // namespace ckptdb::engine
