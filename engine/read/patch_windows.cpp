#include "read/patch_windows.hpp"

#include <algorithm>
#include <functional>

#include "core/arithmetic.hpp"

namespace ckptdb::engine {

void PatchWindows::open_on(const std::vector<Extent>& runs) {
  windows_.clear();
  for (const Extent& run : runs) {
    windows_.push_back({run});
  }
}

std::optional<ByteView> PatchWindows::try_read(const Extent& patch) {
  constexpr std::uint64_t kBytesForAll = 512 * kKiB;
  const auto window = std::ranges::partition_point(windows_, [&](const Window& each) {
    return std::pair(each.run.segment, each.run.end()) <= std::pair(patch.segment, patch.offset);
  });
  if (window == windows_.end() || !window->run.contains(patch) ||
      patch.size > kBytesForAll / windows_.size()) {
    return std::nullopt;
  }
  const std::uint64_t share = kBytesForAll / windows_.size();
  const auto number = static_cast<std::uint64_t>(window - windows_.begin());
  const auto memory = memory_.take(kBytesForAll).subspan(number * share, share);
  if (!window->shown.contains(patch)) {
    window->shown = {};
    const auto wanted = memory.first(std::min(share, window->run.end() - patch.offset));
    // A file that is cut short may still hold this patch.
    const std::uint64_t found = files_.open(patch.segment)->read_up_to(patch.offset, wanted);
    window->shown = {patch.segment, patch.offset, found};
  }
  if (!window->shown.contains(patch)) {
    return std::nullopt;
  }
  return memory.subspan(patch.offset - window->shown.offset, patch.size);
}

}  // namespace ckptdb::engine
