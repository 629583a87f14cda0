#pragma once

// A tensor of the caller's as the row-major, little-endian bytes that a store keeps, wherever it
// lies: in the host's memory, on a GPU, or behind a ByteSource.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "ckptdb/tensor.hpp"
#include "codec/bytes.hpp"

namespace ckptdb::engine {

/// The tensor's own memory, if that has those bytes and may be read where it lies.
[[nodiscard]] std::optional<ByteView> plain_bytes(const Tensor& tensor);

/// Fills `out` with the tensor's bytes from `offset` on, in whole items. Throws Conflict if late
/// memory has been unmapped.
void gather(const Tensor& tensor, std::uint64_t offset, std::span<std::byte> out);

}  // namespace ckptdb::engine
