#pragma once

// The checksums of foreign files. A result does not depend on how the bytes are divided among
// calls.

#include <isa-l/crc.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

namespace ckptdb::formats {

/// As in a zip file.
class Crc32 {
 public:
  Crc32& add(std::span<const std::byte> bytes) {
    value_ =
        crc32_gzip_refl(value_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    return *this;
  }
  [[nodiscard]] std::uint32_t value() const { return value_; }

 private:
  std::uint32_t value_ = 0;
};

/// As in the files of TensorFlow and Orbax.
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
  [[nodiscard]] std::uint32_t value() const { return ~state_; }
  /// As TensorFlow stores it.
  [[nodiscard]] std::uint32_t masked() const { return std::rotr(value(), 15) + 0xa282ead8U; }

 private:
  std::uint32_t state_ = UINT32_MAX;
};

}  // namespace ckptdb::formats
