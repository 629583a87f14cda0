#include "write/chains.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"

namespace ckptdb::engine {

std::uint64_t room_for_patch(const Page& earlier, std::uint64_t page_size, std::string_view name,
                             std::uint64_t number) {
  constexpr std::uint64_t kSmallestPatchedPage = 4 * kKiB;
  // Limits differ from place to place, or one save in so many would rewrite everything.
  constexpr std::uint64_t kShallowest = 24;
  constexpr std::uint64_t kDeepest = 56;
  constexpr std::uint64_t kLimits = kDeepest - kShallowest + 1;
  constexpr std::uint64_t kStride = 13;  // Neighbours get limits that lie far apart.
  const std::uint64_t place =
      hash_of(bytes_of(name)).low % kLimits + number / kPagesRewrittenTogether * kStride;
  const std::uint64_t deepest = kShallowest + place % kLimits;
  // On average, a chain may weigh as much as its page.
  const std::uint64_t heaviest = page_size * deepest / ((kShallowest + kDeepest) / 2);

  std::uint64_t weight = 0;
  for (const Layer& patch : earlier.patches()) {
    weight += patch.extent.size;
  }
  const auto below = earlier.below_patches();
  const bool has_delta = !below.empty() && !is_base(below.back().codec);
  const bool has_room = !has_delta && page_size >= kSmallestPatchedPage &&
                        earlier.patches().size() < deepest && weight < heaviest;
  return has_room ? std::min(heaviest - weight, page_size / 3) : 0;
}

}  // namespace ckptdb::engine
