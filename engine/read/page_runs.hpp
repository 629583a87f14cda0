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
  bool starts_table = false;
};

/// Pages of a box, in order.
using Run = std::span<const PlacedPage>;

/// Adds the pages of one of a box's tables to `placed`.
void place_pages(PageReader& reader, const Box& box, std::uint64_t table,
                 std::vector<PlacedPage>& placed);

/// The longest start of `pages` that follow one another both in the box and, as raw bases, in a
/// segment; or else the first.
[[nodiscard]] Run first_run(Run pages);

/// Where the bases of a run from first_run() lie, if they are raw.
[[nodiscard]] std::optional<Extent> raw_base(Run run);

}  // namespace ckptdb::engine
