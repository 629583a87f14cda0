#include "io/page_map.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "ckptdb/error.hpp"
#include "core/arithmetic.hpp"
#include "io/file_system.hpp"
#include "io/region.hpp"

namespace ckptdb::engine {
namespace {

// The kernel's interface for the PAGEMAP_SCAN request, which older headers lack.

constexpr std::uint64_t kIsFile = 1U << 2U;
constexpr std::uint64_t kIsPresent = 1U << 3U;
constexpr std::uint64_t kIsSwapped = 1U << 4U;

struct ScanRegion {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t categories = 0;
};

struct ScanRequest {
  std::uint64_t size = sizeof(ScanRequest);
  std::uint64_t flags = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t walk_end = 0;
  std::uint64_t regions = 0;
  std::uint64_t most_regions = 0;
  std::uint64_t most_pages = 0;
  std::uint64_t inverted = 0;
  std::uint64_t all_of = 0;
  std::uint64_t any_of = 0;
  std::uint64_t reported = 0;
};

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

std::optional<PageMap::Runs> PageMap::copies_in(std::span<const std::byte> memory) const {
  auto copies = scan(memory);
  return copies ? copies : read_entries(memory);
}

/// Takes time only for the parts of `memory` that have been touched. Needs Linux 6.7.
std::optional<PageMap::Runs> PageMap::scan(std::span<const std::byte> memory) const {
  const std::uint64_t start = reinterpret_cast<std::uintptr_t>(memory.data());
  const std::uint64_t end = start + memory.size();
  std::array<ScanRegion, 64> regions{};
  ScanRequest request{.start = round_down(start, system_page_size()),
                      .end = round_up(end, system_page_size()),
                      .regions = reinterpret_cast<std::uintptr_t>(regions.data()),
                      .most_regions = regions.size(),
                      .inverted = kIsFile,
                      .all_of = kIsFile,
                      .any_of = kIsPresent | kIsSwapped};
  Runs copies;
  for (; request.start < request.end; request.start = request.walk_end) {
    const int count =
        file_system().control(file_.descriptor(), _IOWR('f', 16, ScanRequest), &request);
    if (count < 0 || request.walk_end <= request.start) {
      return std::nullopt;
    }
    for (const ScanRegion& region : std::span(regions).first(static_cast<std::size_t>(count))) {
      const std::byte* first = memory.data() + (std::max(region.start, start) - start);
      if (!copies.empty() && copies.back().data() + copies.back().size() >= first) {
        first = copies.back().data();
        copies.pop_back();
      }
      copies.emplace_back(first, memory.data() + (std::min(region.end, end) - start));
    }
  }
  return copies;
}

std::optional<PageMap::Runs> PageMap::read_entries(std::span<const std::byte> memory) const {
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
  Runs copies;
  for (auto first = std::ranges::find_if(entries, is_copy); first != entries.end();) {
    const auto last = std::ranges::find_if_not(first, entries.end(), is_copy);
    copies.push_back(memory.subspan(offset_of(first), offset_of(last) - offset_of(first)));
    first = std::ranges::find_if(last, entries.end(), is_copy);
  }
  return copies;
}

}  // namespace ckptdb::engine
