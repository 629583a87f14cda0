#include "write/page_encoder.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"

namespace ckptdb::engine {

std::uint64_t room_for_patch(const Page& earlier, const TableRef& table, std::size_t at) {
  constexpr std::uint64_t kSmallestPatchedPage = 4 * kKiB;
  // Limits differ from place to place, or a single save would rewrite every page at once.
  constexpr std::uint64_t kShallowest = 24;
  constexpr std::uint64_t kDeepest = 56;
  constexpr std::uint64_t kLimits = kDeepest - kShallowest + 1;
  constexpr std::uint64_t kStride = 13;  // Neighbours get limits that lie far apart.
  const std::uint64_t page_size = table.size_of(at);
  const std::uint64_t number = table.table * table.box->paging.pages_per_table + at;
  const std::uint64_t place = hash_of(bytes_of(table.record->info.name)).low % kLimits +
                              number / kPagesRewrittenTogether * kStride;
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

std::uint64_t chain_cost(Codec codec, std::uint64_t size, std::uint64_t page_size) {
  constexpr std::uint64_t kHeaviest = 8;
  constexpr std::uint64_t kPageBytesForEachLayer = 2 * kKiB;
  const std::uint64_t deepest = codec == Codec::Patch ? 80 : 40;
  return is_base(codec)
             ? 0
             : std::max({kFullChain * size / (kHeaviest * page_size), kFullChain / deepest,
                         kFullChain * kPageBytesForEachLayer / page_size});
}

std::uint64_t chain_cost(const Page& page, std::uint64_t page_size) {
  std::uint64_t cost = 0;
  for (const auto& [codec, extent] : page.layers) {
    cost += chain_cost(codec, extent.size, page_size);
  }
  return cost;
}

EncodedLayer PageEncoder::encode_whole(ByteView page, WordForm words, Effort effort) {
  const auto packed = whole_.pack(page, words, effort);
  return packed ? EncodedLayer{Codec::Packed, *packed} : EncodedLayer{Codec::Raw, page};
}

std::optional<EncodedLayer> PageEncoder::encode_difference(ByteView base, ByteView page,
                                                           WordForm words) {
  const auto delta = difference_.pack_difference(base, page, words.size);
  if (!delta) {
    return std::nullopt;
  }
  // A patch is quicker to apply, but stands a chance only where few words differ.
  if (delta->size() < page.size() / 8) {
    const auto patch = patch_encoder_.encode(base, page, words.size, delta->size() * 9 / 8);
    return patch ? EncodedLayer{Codec::Patch, *patch} : EncodedLayer{Codec::Delta, *delta};
  }
  // For a small gain, such as on Adam's first moment, a chain is not worth its time.
  const std::size_t packed = whole_.pack(page, words).value_or(page).size();
  return delta->size() < packed - packed / 16 ? std::optional(EncodedLayer{Codec::Delta, *delta})
                                              : std::nullopt;
}

}  // namespace ckptdb::engine
