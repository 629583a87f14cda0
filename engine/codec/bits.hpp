#pragma once

// Strings of bits, lowest bit of each byte first: fields of one width, and the positions of ones.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "codec/bytes.hpp"

namespace ckptdb::engine {

/// How far past its last result list_ones() may write.
inline constexpr std::size_t kSpareOnes = 8;

/// Writes `first` plus the position of each set bit to `out`, in order, and returns their number.
std::size_t list_ones(ByteView bits, std::uint32_t first, std::uint32_t* out);

/// Fields of one width, up to 64 bits. `bits` has all of them, and may go on.
struct Fields {
  ByteView bits{};
  unsigned width = 0;

  /// The fields from `first` on, which is a multiple of eight or the end.
  [[nodiscard]] Fields from(std::uint64_t first) const {
    return {bits.subspan(first * width / 8), width};
  }

  [[nodiscard]] std::uint64_t at(std::uint64_t number) const {
    std::uint64_t value = 0;
    for (unsigned have = 0; have < width;) {
      const std::uint64_t bit = number * width + have;
      value |= std::to_integer<std::uint64_t>(bits[bit / 8]) >> (bit % 8) << have;
      have += 8 - static_cast<unsigned>(bit % 8);
    }
    return width < 64 ? value & ((std::uint64_t{1} << width) - 1) : value;
  }
};

/// Appends bits to memory that has room for them, and for eight bytes more.
class BitWriter {
 public:
  static constexpr unsigned kWidestField = 56;

  explicit BitWriter(std::byte* out) : out_(out) {}

  /// `value` fits `width`, which is at most kWidestField.
  void field(std::uint64_t value, unsigned width) {
    pending_ |= value << count_;
    std::memcpy(out_, &pending_, sizeof pending_);
    count_ += width;
    out_ += count_ / 8;
    pending_ >>= count_ / 8 * 8;
    count_ %= 8;
  }

  /// That many zeros, and then a one.
  void unary(std::uint64_t zeros) {
    for (; zeros >= kWidestField; zeros -= kWidestField) {
      field(0, kWidestField);
    }
    field(std::uint64_t{1} << zeros, static_cast<unsigned>(zeros) + 1);
  }

  /// Where the bits end, once zeros have filled their last byte.
  [[nodiscard]] std::byte* end() const { return out_ + (count_ > 0 ? 1 : 0); }

 private:
  std::byte* out_;
  std::uint64_t pending_ = 0;
  unsigned count_ = 0;  ///< The bits in `pending_`, which are fewer than eight.
};

}  // namespace ckptdb::engine
