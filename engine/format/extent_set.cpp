#include "format/extent_set.hpp"

#include <algorithm>
#include <iterator>

namespace ckptdb::engine {

bool ExtentSet::add(const Extent& extent) {
  if (contains(extent)) {
    return false;
  }
  Runs& runs = runs_[extent.segment];
  auto next = runs.upper_bound(extent.offset);
  const bool extends = next != runs.begin() && std::prev(next)->second >= extent.offset;
  std::uint64_t& end = extends ? std::prev(next)->second : runs[extent.offset];
  for (end = extent.end(); next != runs.end() && next->first <= end; next = runs.erase(next)) {
    end = std::max(end, next->second);
  }
  return true;
}

bool ExtentSet::contains(const Extent& extent) const {
  const auto runs = runs_.find(extent.segment);
  if (runs == runs_.end()) {
    return false;
  }
  const auto next = runs->second.upper_bound(extent.offset);
  return next != runs->second.begin() && std::prev(next)->second >= extent.end();
}

std::uint64_t ExtentSet::bytes_lacking(SegmentId segment,
                                       std::span<const FooterEntry> footer) const {
  std::uint64_t bytes = 0;
  for (const FooterEntry& entry : footer) {
    bytes += contains({segment, entry.offset, entry.size}) ? 0 : entry.size;
  }
  return bytes;
}

}  // namespace ckptdb::engine
