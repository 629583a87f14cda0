#include "read/page_runs.hpp"

#include <algorithm>
#include <utility>

namespace ckptdb::engine {
namespace {

const Extent* raw_base_of(const PlacedPage& placed) {
  const Page& page = placed.page;
  return page.has_raw_base() && page.layers[0].extent.size == placed.range.size
             ? &page.layers[0].extent
             : nullptr;
}

}  // namespace

void place_pages(PageReader& reader, const Box& box, std::uint64_t table,
                 std::vector<PlacedPage>& placed) {
  std::uint64_t number = 0;
  for (Page& page : reader.pages_of(box, table)) {
    placed.push_back({box.paging.page_range(table, number), std::move(page), number == 0});
    ++number;
  }
}

Run first_run(Run pages) {
  const auto last = std::ranges::adjacent_find(pages, [](const auto& page, const auto& next) {
    const Extent* here = raw_base_of(page);
    const Extent* there = raw_base_of(next);
    return here == nullptr || there == nullptr || here->segment != there->segment ||
           here->offset + here->size != there->offset || page.range.end() != next.range.offset;
  });
  return last == pages.end() ? pages : Run(pages.begin(), last + 1);
}

std::optional<Extent> raw_base(Run run) {
  const Extent* first = raw_base_of(run.front());
  if (first == nullptr) {
    return std::nullopt;
  }
  return Extent{first->segment, first->offset, run.back().range.end() - run.front().range.offset};
}

}  // namespace ckptdb::engine
