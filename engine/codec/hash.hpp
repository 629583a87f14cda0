#pragma once

// XXH3-128 with seed 0, which is the checksum of every stored byte and the identity of a page: two
// pages with one hash are taken to be equal. The function is part of the file format.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>

namespace ckptdb::engine {

struct Hash {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  auto operator<=>(const Hash&) const = default;

  struct Hasher {
    std::size_t operator()(const Hash& hash) const noexcept { return hash.low; }
  };
};

[[nodiscard]] Hash hash_of(std::span<const std::byte> bytes);

/// Quick when it is asked for the same size again.
[[nodiscard]] Hash hash_of_zeros(std::size_t size);

/// Hashes `bytes` while copying them to `to` past the processor's caches. For reads larger than
/// the caches, where the stores then cost no more time than the hash does.
[[nodiscard]] Hash hash_and_stream(std::span<const std::byte> bytes, std::byte* to);

}  // namespace ckptdb::engine
