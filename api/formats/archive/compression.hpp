#pragma once

// Decompresses untrusted bytes in bounded memory. Damaged or truncated input throws Corruption.

#include <cstdint>

#include "common/blob.hpp"

namespace ckptdb::formats {

enum class Compression : std::uint8_t { Deflate, Zstd };

/// Gives `sink` the decompressed bytes in order, and stops at their end or after `most` of them.
/// Returns how many it gave.
std::uint64_t decompress(const Blob& compressed, Compression compression, std::uint64_t most,
                         const Snapshot::Sink& sink);

/// Decompresses all of it, to check it and to learn its size. Throws Unsupported if that is past
/// `most`.
[[nodiscard]] std::uint64_t decompressed_size(const Blob& compressed, Compression compression,
                                              std::uint64_t most, const ReadOptions& options);

/// The first `size` decompressed bytes. Nothing is decompressed until they are read.
[[nodiscard]] Blob decompressed(const Blob& compressed, Compression compression, std::uint64_t size,
                                const ReadOptions& options);

}  // namespace ckptdb::formats
