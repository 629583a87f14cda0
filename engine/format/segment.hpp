#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "format/envelope.hpp"
#include "format/layout.hpp"

// Reads follow page tables straight to their bytes. The header and footer let a segment be checked
// and understood on its own, with no manifest at hand.
namespace ckptdb::engine {

/// What a footer calls a page table. Layers go by the number of their codec.
inline constexpr std::uint8_t kPageTableContent = 0;

struct FooterEntry {
  std::uint8_t content = kPageTableContent;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  Hash checksum;  ///< Of the bytes as stored.
};

[[nodiscard]] Bytes encode_segment_header(SegmentId id);
[[nodiscard]] Bytes encode_segment_footer(std::span<const FooterEntry> entries);

/// Checks that `file` is the segment `id`, and returns what it lists, in order of offset.
[[nodiscard]] std::vector<FooterEntry> read_segment_footer(const File& file, SegmentId id);

}  // namespace ckptdb::engine
