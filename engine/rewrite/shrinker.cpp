#include "rewrite/shrinker.hpp"

#include <algorithm>

namespace ckptdb::engine {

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

EncodedLayer Shrinker::alone(ByteView page, WordForm words) {
  const auto packed = whole_.pack(page, words, Effort::Thorough);
  return packed ? EncodedLayer{Codec::Packed, *packed} : EncodedLayer{Codec::Raw, page};
}

std::optional<EncodedLayer> Shrinker::on(ByteView base, ByteView page, WordForm words) {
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
