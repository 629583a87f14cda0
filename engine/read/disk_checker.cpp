#include "read/disk_checker.hpp"

#include <algorithm>
#include <vector>

namespace ckptdb::engine {

void DiskChecker::expect(std::span<const Page* const> pages) {
  std::vector<Layer> patches;
  for (const Page* page : pages) {
    patches.insert(patches.end(), page->patches().begin(), page->patches().end());
  }
  if (!patches.empty()) {
    reader_.read_ahead(patches);
    at_hand_ = {};
  }
}

void DiskChecker::check(const Page& page, std::uint64_t size) {
  // Each read goes to the disk, and small tensors lie side by side.
  constexpr std::uint64_t kSmallPage = 64 * kKiB;
  constexpr std::uint64_t kRunBytes = 4 * kMiB;
  if (page.layers.size() == 1 && size <= kSmallPage && !at_hand_.contains(page.layers[0].extent)) {
    at_hand_ = {page.layers[0].extent.segment, page.layers[0].extent.offset, kRunBytes};
    reader_.expect_reads_in(at_hand_);
  }
  (void)reader_.view(page, size);
}

bool has_damaged_layer(const std::set<Extent>& damaged, const Page& page) {
  return std::ranges::any_of(page.layers,
                             [&](const Layer& layer) { return damaged.contains(layer.extent); });
}

}  // namespace ckptdb::engine
