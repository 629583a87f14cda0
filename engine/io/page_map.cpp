#include "io/page_map.hpp"

#include <algorithm>
#include <cstdint>

#include "ckptdb/error.hpp"
#include "core/arithmetic.hpp"
#include "io/region.hpp"

namespace ckptdb::engine {
namespace {

bool is_copy(std::uint64_t entry) {
  constexpr std::uint64_t kPresentOrSwapped = std::uint64_t{3} << 62U;
  constexpr std::uint64_t kOfFile = std::uint64_t{1} << 61U;
  return (entry & kPresentOrSwapped) != 0 && (entry & kOfFile) == 0;
}

}  // namespace

std::optional<PageMap> PageMap::try_open(const Path& sample) {
  try {
    PageMap map(File::open("/proc/self/pagemap", File::Access::Read));
    const Region region(File::open(sample, File::Access::Read), 0, 1);
    volatile std::byte* const first = region.bytes().data();
    const std::byte read = *first;
    const auto once_read = map.copies_in(region.bytes());
    *first = ~read;
    const auto once_written = map.copies_in(region.bytes());
    if (once_read && once_read->empty() && once_written && !once_written->empty()) {
      return map;
    }
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<std::vector<std::span<const std::byte>>> PageMap::copies_in(
    std::span<const std::byte> memory) const {
  const std::uint64_t unit = system_page_size();
  const auto start = reinterpret_cast<std::uintptr_t>(memory.data());
  const std::uint64_t lead = start % unit;
  std::vector<std::uint64_t> entries(divide_up(lead + memory.size(), unit));
  try {
    file_.read(start / unit * sizeof entries[0], std::as_writable_bytes(std::span(entries)));
  } catch (const Error&) {
    return std::nullopt;
  }

  const auto offset_of = [&](auto entry) {
    const std::uint64_t boundary = static_cast<std::uint64_t>(entry - entries.begin()) * unit;
    return std::clamp(boundary, lead, lead + memory.size()) - lead;
  };
  std::vector<std::span<const std::byte>> copies;
  for (auto first = std::ranges::find_if(entries, is_copy); first != entries.end();) {
    const auto last = std::ranges::find_if_not(first, entries.end(), is_copy);
    copies.push_back(memory.subspan(offset_of(first), offset_of(last) - offset_of(first)));
    first = std::ranges::find_if(last, entries.end(), is_copy);
  }
  return copies;
}

}  // namespace ckptdb::engine
