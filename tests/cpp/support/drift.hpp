#pragma once

#include <algorithm>
#include <random>

#include "support/helpers.hpp"

// States that change as training changes them, and stores that are checked against a model.

namespace ckptdb::test {

/// Bytes of only sixteen values, so half of them is enough.
inline Bytes nibbles(std::uint64_t size, std::uint64_t seed) {
  Bytes bytes = random_bytes(size, seed);
  std::ranges::for_each(bytes, [](std::byte& byte) { byte &= std::byte{15}; });
  return bytes;
}

/// Flips the lowest bit of about half of the bytes, which is too many for a patch.
inline void drift(Bytes& bytes, std::uint64_t seed) {
  const Bytes noise = random_bytes(bytes.size(), seed);
  std::byte* const data = bytes.data();
  const std::byte* const flips = noise.data();
  for (std::size_t at = 0, size = bytes.size(); at < size; ++at) {
    data[at] = static_cast<std::byte>(static_cast<unsigned>(data[at]) ^
                                      (static_cast<unsigned>(flips[at]) & 1U));
  }
}

/// Changes a few bytes.
inline void nudge(Bytes& bytes, std::uint64_t seed, int count = 20) {
  std::mt19937_64 random(seed);
  while (count-- > 0) {
    bytes[random() % bytes.size()] ^= std::byte{7};
  }
}

/// Changes `count` runs of `length` bytes.
inline void scatter(Bytes& bytes, std::uint64_t count, std::uint64_t length,
                    std::mt19937_64& random) {
  for (; count > 0; --count) {
    const std::uint64_t start = random() % bytes.size();
    for (std::uint64_t at = start; at < std::min(start + length, bytes.size()); ++at) {
      bytes[at] ^= static_cast<std::byte>(1 + random() % 255);
    }
  }
}

/// Adds or takes one from `count` bytes, as a low learning rate does. That suits a coded patch.
inline void creep(Bytes& bytes, std::uint64_t count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  for (; count > 0; --count) {
    std::byte& byte = bytes[random() % bytes.size()];
    byte = static_cast<std::byte>(static_cast<unsigned>(byte) + (random() % 2 == 0 ? 1 : 255));
  }
}

/// What each snapshot of a store must hold.
using Saved = std::map<SnapshotId, Blobs>;

inline bool holds_all(const Store& store, const Saved& saved) {
  return std::ranges::all_of(store.snapshots(), [&](const SnapshotInfo& info) {
    return holds(store.snapshot(info), saved.at(info.id));
  });
}

inline std::uint64_t stored_as(const Store& store, std::string_view kind) {
  const auto kinds = store.usage().kinds;
  return std::ranges::find(kinds, kind, &PartUsage::name)->stored;
}

}  // namespace ckptdb::test
