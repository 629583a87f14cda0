#pragma once

// Page-aligned scratch memory that is reused across calls.

#include <cstddef>
#include <cstdint>
#include <span>

#include "io/region.hpp"

namespace ckptdb::engine {

/// Scratch memory with arbitrary contents, borrowed from a process-wide pool. Copying into memory
/// that has been touched before is many times faster than into fresh memory.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  /// The buffer's first `size` bytes. Their contents last from call to call unless it has to grow.
  [[nodiscard]] std::span<std::byte> take(std::uint64_t size);

  /// As take(), for `count` numbers.
  template <typename Number>
  [[nodiscard]] std::span<Number> take_as(std::uint64_t count) {
    return {reinterpret_cast<Number*>(take(count * sizeof(Number)).data()), count};
  }

 private:
  void give_back() noexcept;

  Region region_;
};

}  // namespace ckptdb::engine
