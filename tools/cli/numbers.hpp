#pragma once

// Reads the items of any dtype as numbers, to show or measure them. A complex or packed item holds
// several numbers, and a quantized item counts as its integer.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ckptdb/dtype.hpp"
#include "json.hpp"

namespace ckptdb::cli {

class NumberReader {
 public:
  /// Valid until the process ends. For one thread.
  [[nodiscard]] static const NumberReader& of(DType dtype);

  /// Replaces `numbers` with those of `items`.
  void read(std::span<const std::byte> items, std::vector<double>& numbers) const;
  /// One item, exactly: a number, or a list if it holds several.
  [[nodiscard]] Json json_of(std::span<const std::byte> item) const;

 private:
  explicit NumberReader(DType dtype);

  DType dtype_;
  std::size_t item_size_;
  std::size_t count_ = 1;
  unsigned bits_;
  bool is_float_ = false;
  bool is_signed_ = false;
  std::vector<double> table_;  ///< By their bits, if they have at most 16.
};

}  // namespace ckptdb::cli
