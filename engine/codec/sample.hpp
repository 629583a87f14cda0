#pragma once

// A sample is one byte's digest of each of eight words across a page. Kept beside the page's hash,
// it lets a save guess whether most of a page has changed without reading the earlier version. A
// wrong guess costs time or space, and never correctness.

#include <array>
#include <cstdint>

#include "codec/bytes.hpp"

namespace ckptdb::engine {

using Sample = std::array<std::uint8_t, 8>;

/// Zeros give zeros.
[[nodiscard]] Sample sample_of(ByteView page, std::uint64_t word_size);

[[nodiscard]] bool look_alike(const Sample& a, const Sample& b);

}  // namespace ckptdb::engine
