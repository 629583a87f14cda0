#include "write/page_encoder.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"

namespace ckptdb::engine {

namespace {

/// The time that a patch takes to apply, as the size of a plain patch that would take as long.
std::uint64_t weight_of(Codec codec, std::uint64_t size) {
  return codec == Codec::CodedPatch ? 4 * size : size;
}

std::uint64_t weight_of(std::span<const Layer> layers) {
  std::uint64_t weight = 0;
  for (const Layer& layer : layers) {
    weight += weight_of(layer.codec, layer.extent.size);
  }
  return weight;
}

bool has_delta(const Page& page) {
  const auto below = page.below_patches();
  return !below.empty() && !is_base(below.back().codec);
}

}  // namespace

ChainLimits::ChainLimits(const TableRef& table, std::size_t at) : page_size_(table.size_of(at)) {
  constexpr std::uint64_t kStride = 13;  // Neighbours get limits that lie far apart.
  const std::uint64_t number = table.table * table.box->paging.pages_per_table + at;
  place_ = (hash_of(bytes_of(table.record->info.name)).low >> 32U) +
           number / kPagesRewrittenTogether * kStride;
}

std::uint64_t ChainLimits::largest_patch(std::uint64_t page_size) {
  constexpr std::uint64_t kSmallestPatchedPage = 4 * kKiB;
  return page_size >= kSmallestPatchedPage ? page_size / 3 : 0;
}

bool ChainLimits::has_room(const Page& earlier, const EncodedLayer& patch) const {
  constexpr std::uint64_t kShallowest = 24;
  constexpr std::uint64_t kDeepest = 56;
  const std::uint64_t deepest = kShallowest + place_ % (kDeepest - kShallowest + 1);
  // On average, a chain may weigh as much as its page.
  const std::uint64_t heaviest = page_size_ * deepest / ((kShallowest + kDeepest) / 2);
  return !has_delta(earlier) && earlier.patches().size() < deepest &&
         weight_of(earlier.patches()) + weight_of(patch.codec, patch.bytes.size()) <= heaviest;
}

std::uint64_t ChainLimits::room_for_merge(const Page& earlier, const EncodedLayer& patch) const {
  // A merge costs a few steps' bytes, so merging more often would show in the bytes written.
  constexpr std::uint64_t kSoonest = 12;
  constexpr std::uint64_t kLatest = 20;
  const std::uint64_t interval = kSoonest + place_ % (kLatest - kSoonest + 1);
  const std::span<const Layer> patches = earlier.patches();
  // A heavier merged patch would slow reads for longer than the chain that it replaces.
  const std::uint64_t largest = page_size_ / 16;
  if (patches.empty() || has_delta(earlier)) {
    return 0;
  }
  if (!has_room(earlier, patch)) {
    return patch.bytes.size() < largest ? largest : 0;
  }
  // Merging pays only if the same words change again and again.
  std::uint64_t bytes = 0;
  for (const Layer& each : patches) {
    bytes += each.extent.size;
  }
  return patches.size() % interval == 0 ? std::min(largest, bytes / 2) : 0;
}

std::uint64_t chain_cost(Codec codec, std::uint64_t size, std::uint64_t page_size) {
  if (is_base(codec)) {
    return 0;
  }
  if (codec == Codec::Delta) {
    constexpr std::uint64_t kPageBytesForEach = 2 * kKiB;
    return std::max(kFullChain / 6, kFullChain * kPageBytesForEach / page_size);
  }
  // At this depth, a chain's entries in its snapshots' tables take about as much as a new start.
  const auto deepest = static_cast<std::uint64_t>(std::sqrt(static_cast<double>(page_size) / 24));
  return std::max(kFullChain * weight_of(codec, size) / (4 * page_size),
                  kFullChain / std::clamp<std::uint64_t>(deepest, 1, 80));
}

std::uint64_t chain_cost(std::span<const Layer> layers, std::uint64_t page_size) {
  std::uint64_t cost = 0;
  for (const auto& [codec, extent] : layers) {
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
  // A patch is quicker to apply, but stands a chance only where the delta is small too.
  if (delta->size() < page.size() / 3) {
    const auto patch = patch_encoder_.encode(base, page, words.size,
                                             {delta->size() * 9 / 8, page.size() / words.size / 2});
    if (patch || delta->size() < page.size() / 8) {
      return patch.value_or(EncodedLayer{Codec::Delta, *delta});
    }
  }
  // For a small gain, such as on Adam's first moment, a chain is not worth its time.
  const std::size_t packed = whole_.pack(page, words).value_or(page).size();
  return delta->size() < packed - packed / 16 ? std::optional(EncodedLayer{Codec::Delta, *delta})
                                              : std::nullopt;
}

}  // namespace ckptdb::engine
