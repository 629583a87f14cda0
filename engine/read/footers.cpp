#include "read/footers.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace ckptdb::engine {

std::shared_ptr<Footers::Footer> Footers::footer_of(SegmentId id) {
  constexpr std::size_t kMostEntries = 1'000'000;
  const std::scoped_lock lock(mutex_);
  if (!footers_.contains(id)) {
    if (entries_ > kMostEntries) {
      footers_.clear();
      entries_ = 0;
    }
    footers_.emplace(id, std::make_shared<Footer>());
  }
  return footers_.at(id);
}

std::optional<Hash> Footers::checksum_of(const Extent& extent) {
  const SegmentId id = extent.segment;
  const auto footer = footer_of(id);
  const std::scoped_lock lock(footer->mutex);
  if (!footer->entries) {
    std::vector<FooterEntry> read;
    succeeds_if_at_hand([&] { read = read_segment_footer(*segments_.open(id), id); });
    entries_ += read.size();
    footer->entries = std::move(read);
  }
  const std::vector<FooterEntry>& entries = *footer->entries;
  const auto entry = std::ranges::lower_bound(entries, extent.offset, {}, &FooterEntry::offset);
  return entry != entries.end() && entry->offset == extent.offset && entry->size == extent.size
             ? std::optional(entry->checksum)
             : std::nullopt;
}

}  // namespace ckptdb::engine
