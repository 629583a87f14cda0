#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ckptdb::formats::tensorflow {

class Crc32c {
 public:
  Crc32c& add(std::span<const std::byte> bytes);
  template <typename T>
  Crc32c& add_fixed(T value) {
    return add(std::as_bytes(std::span(&value, 1)));
  }
  /// As TensorFlow stores it.
  [[nodiscard]] std::uint32_t masked() const;

 private:
  std::uint32_t state_ = UINT32_MAX;
};

}  // namespace ckptdb::formats::tensorflow
