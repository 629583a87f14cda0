#pragma once

// The CRC-32C with which TensorFlow checks each tensor and each block of an index. The result does
// not depend on how the bytes are divided among calls.

#include <isa-l/crc.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

namespace ckptdb::formats::tensorflow {

class Crc32c {
 public:
  Crc32c& add(std::span<const std::byte> bytes) {
    // ISA-L takes the length as an int, and only reads through its pointer.
    constexpr std::size_t kMostAtOnce = std::size_t{1} << 30U;
    auto* const data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    for (std::size_t at = 0; at < bytes.size(); at += kMostAtOnce) {
      const auto size = static_cast<int>(std::min(kMostAtOnce, bytes.size() - at));
      state_ = crc32_iscsi(data + at, size, state_);
    }
    return *this;
  }
  template <typename T>
  Crc32c& add_fixed(T value) {
    return add(std::as_bytes(std::span(&value, 1)));
  }
  /// As TensorFlow stores it.
  [[nodiscard]] std::uint32_t masked() const { return std::rotr(~state_, 15) + 0xa282ead8U; }

 private:
  std::uint32_t state_ = UINT32_MAX;
};

}  // namespace ckptdb::formats::tensorflow
