#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codec/bytes.hpp"
#include "codec/instructions.hpp"

namespace ckptdb::engine {

inline constexpr std::uint32_t kComparedBlock = 64;

/// A block in which two strings of bytes differ.
struct Difference {
  std::uint32_t offset = 0;  ///< A multiple of kComparedBlock.
  std::uint64_t bytes = 0;   ///< Bit N is set if the byte at `offset` + N differs.

  bool operator==(const Difference&) const = default;
};

/// The blocks that differ, in order. `a` and `b` have one size, which is at most that of a page.
/// The result lies in `scratch`.
[[nodiscard]] std::span<const Difference> compare(
    ByteView a, ByteView b, std::vector<Difference>& scratch,
    Instructions instructions = Instructions::Fastest);

}  // namespace ckptdb::engine
