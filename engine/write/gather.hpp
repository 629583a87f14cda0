#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "ckptdb/tensor.hpp"
#include "codec/bytes.hpp"

// A caller's tensor as the row-major, little-endian bytes that a store keeps.
namespace ckptdb::engine {

/// Its own memory, if that is how it lies.
[[nodiscard]] std::optional<ByteView> plain_bytes(const Tensor& tensor);

/// Fills `out` with its bytes from `offset` on. Both are whole items.
void gather(const Tensor& tensor, std::uint64_t offset, std::span<std::byte> out);

}  // namespace ckptdb::engine
