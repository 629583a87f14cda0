#include "read/page_runs.hpp"

#include <algorithm>
#include <utility>

namespace ckptdb::engine {
namespace {

const Extent* raw_extent_of(const PlacedPage& placed) {
  const Page& page = placed.page;
  return page.is_raw() && page.layers[0].extent.size == placed.range.size ? &page.layers[0].extent
                                                                          : nullptr;
}

}  // namespace

std::vector<PlacedPage> place_pages(PageReader& reader, const Box& box) {
  std::vector<PlacedPage> placed;
  for (std::uint64_t table = 0; table < box.tables.size(); ++table) {
    std::uint64_t number = 0;
    for (Page& page : reader.pages_of(box, table)) {
      placed.push_back({box.paging.page_range(table, number++), std::move(page)});
    }
  }
  return placed;
}

Run first_run(Run pages) {
  const auto last = std::ranges::adjacent_find(pages, [](const auto& page, const auto& next) {
    const Extent* here = raw_extent_of(page);
    const Extent* there = raw_extent_of(next);
    return here == nullptr || there == nullptr || here->segment != there->segment ||
           here->offset + here->size != there->offset;
  });
  return last == pages.end() ? pages : Run(pages.begin(), last + 1);
}

std::optional<Extent> raw_extent(Run run) {
  const Extent* first = raw_extent_of(run.front());
  if (first == nullptr) {
    return std::nullopt;
  }
  return Extent{first->segment, first->offset, run.back().range.end() - run.front().range.offset};
}

}  // namespace ckptdb::engine
