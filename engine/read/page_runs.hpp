#pragma once

#include <optional>
#include <span>
#include <vector>

#include "format/box.hpp"
#include "read/page_reader.hpp"

namespace ckptdb::engine {

struct PlacedPage {
  ByteRange range;  ///< In its box.
  Page page;
};

/// Pages that follow one another in a box.
using Run = std::span<const PlacedPage>;

[[nodiscard]] std::vector<PlacedPage> place_pages(PageReader& reader, const Box& box);

/// The longest start of `pages` that is raw and contiguous in one segment, or else the first page.
[[nodiscard]] Run first_run(Run pages);

/// Where the bytes of a run from first_run() lie, if they are raw.
[[nodiscard]] std::optional<Extent> raw_extent(Run run);

}  // namespace ckptdb::engine
