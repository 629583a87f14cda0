#include "write/scrub.hpp"

#include "core/fail.hpp"
#include "format/segment.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {
namespace {

bool is_among(const ScrubTurns& turns, std::uint64_t place) {
  return (place % kScrubRound + kScrubRound - turns.first % kScrubRound) % kScrubRound <
         turns.count;
}

}  // namespace

bool ScrubTurns::cover(const Extent& extent) const {
  // Neighbours have their turn together, so that the disk reads runs. Serials are random.
  constexpr std::uint64_t kRunBytes = 2 * kMiB;
  return is_among(*this, extent.segment.serial % kScrubRound + extent.offset / kRunBytes);
}

bool ScrubTurns::cover(const Page& page) const {
  // A page keeps its turn while it is patched, and while its patches move to other segments.
  return !page.is_zero() && (page.is_patched_zero() ? is_among(*this, page.layers[0].extent.size)
                                                    : cover(page.layers[0].extent));
}

bool Scrubber::passes(SegmentId segment) const {
  return !turns_.cover(segment) || !damage_in([&] {
    File file = open_listed_file(store_.layout.segment(segment));
    if (!turns_.through_cache) {
      file.read_from_the_disk();
    }
    (void)read_segment_footer(file, segment);
  });
}

bool Scrubber::passes(const Box& box, std::uint64_t table) {
  const auto* stored = std::get_if<StoredTable>(&box.tables[table]);
  return stored == nullptr || !turns_.cover(stored->extent) ||
         !damage_in([&] { disk().check_table(box, table); });
}

std::vector<const Page*> Scrubber::failures_among(std::span<const SizedPage> pages) {
  std::vector<const Page*> found;
  if (pages.empty()) {
    return found;
  }
  for (const SizedPage& each : pages) {
    found.push_back(each.page);
  }
  disk().expect(found);
  found.clear();
  for (const SizedPage& each : pages) {
    if (damage_in([&] { disk().check(*each.page, each.size); })) {
      found.push_back(each.page);
    }
  }
  return found;
}

}  // namespace ckptdb::engine
