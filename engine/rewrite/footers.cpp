#include "rewrite/footers.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {

std::optional<Hash> Footers::checksum_of(const Extent& extent) {
  constexpr std::size_t kMostEntries = 1'000'000;
  const SegmentId id = extent.segment;
  const std::scoped_lock lock(mutex_);
  if (!footers_.contains(id)) {
    if (entries_ > kMostEntries) {
      footers_.clear();
      entries_ = 0;
    }
    std::vector<FooterEntry> read;
    succeeds_undamaged(
        [&] { read = read_segment_footer(open_listed_file(layout_.segment(id)), id); });
    entries_ += read.size();
    footers_[id] = std::move(read);
  }
  const std::vector<FooterEntry>& footer = footers_.at(id);
  const auto entry = std::ranges::lower_bound(footer, extent.offset, {}, &FooterEntry::offset);
  return entry != footer.end() && entry->offset == extent.offset && entry->size == extent.size
             ? std::optional(entry->checksum)
             : std::nullopt;
}

bool Footers::is_sound(const Extent& extent, PageReader& reader) {
  if (const std::scoped_lock lock(mutex_); sound_.contains(extent)) {
    return true;
  }
  bool matches = false;
  succeeds_undamaged(
      [&] { matches = hash_of(reader.stored_bytes(extent)) == checksum_of(extent); });
  if (const std::scoped_lock lock(mutex_); matches) {
    sound_.add(extent);
  }
  return matches;
}

}  // namespace ckptdb::engine
