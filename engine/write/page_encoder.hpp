#pragma once

// The encoded forms of a page, and the limits on chains of layers, which bound what reading a page
// can cost.

#include <cstdint>
#include <optional>

#include "codec/packing.hpp"
#include "codec/patch.hpp"
#include "format/tensor_table.hpp"

namespace ckptdb::engine {

/// This many pages are written raw again at the same time, so that they stay a run worth mapping.
inline constexpr std::uint64_t kPagesRewrittenTogether = 8;

/// How long a save lets the chain of patches on one page grow. The limits differ from place to
/// place, or a single save would end every chain at once.
class ChainLimits {
 public:
  /// For the page `at` of `table`.
  ChainLimits(const TableRef& table, std::size_t at);

  /// The most bytes that any patch may take. Zero for a page that is too small to patch.
  [[nodiscard]] static std::uint64_t largest_patch(std::uint64_t page_size);
  /// Whether `patch` may go on `earlier`. If not, the chain has to end.
  [[nodiscard]] bool has_room(const Page& earlier, const EncodedLayer& patch) const;
  /// The most bytes that one patch may take in place of `patch` and all those of `earlier`. Zero
  /// unless it is time to try that.
  [[nodiscard]] std::uint64_t room_for_merge(const Page& earlier, const EncodedLayer& patch) const;

 private:
  std::uint64_t page_size_;
  std::uint64_t place_;
};

/// The highest chain_cost() that compaction allows, which bounds the time to read a page. A chain
/// reaches it at 6 deltas, at 80 patches, at coded patches of the page's size, or at plain ones of
/// four times that. Small pages get shorter chains, since each layer is a read of its own and an
/// entry in a table.
inline constexpr std::uint64_t kFullChain = std::uint64_t{1} << 16U;
/// A new chain stops at this cost, so that later compactions can put newer snapshots below it.
inline constexpr std::uint64_t kNewChain = kFullChain / 4 * 3;

[[nodiscard]] std::uint64_t chain_cost(Codec codec, std::uint64_t size, std::uint64_t page_size);
[[nodiscard]] std::uint64_t chain_cost(std::span<const Layer> layers, std::uint64_t page_size);

/// Finds the smallest form of pages, for one thread. A result is valid until the next call.
class PageEncoder {
 public:
  /// The page packed, or raw if packing does not shrink it.
  [[nodiscard]] EncodedLayer encode_whole(ByteView page, WordForm words,
                                          Effort effort = Effort::Thorough);
  /// The page packed, even if that does not shrink it.
  [[nodiscard]] EncodedLayer encode_packed(ByteView page, WordForm words) {
    return {Codec::Packed, whole_.pack_always(page, words)};
  }
  /// A patch or a delta that turns `base` into `page`, if clearly smaller than the whole page.
  [[nodiscard]] std::optional<EncodedLayer> encode_difference(ByteView base, ByteView page,
                                                              WordForm words);
  [[nodiscard]] PatchEncoder& patch_encoder() { return patch_encoder_; }
  /// A second encoder, so that a merged patch and its step patch can be at hand together.
  [[nodiscard]] PatchEncoder& merge_encoder() { return merge_encoder_; }

 private:
  Packer whole_;
  Packer difference_;
  PatchEncoder patch_encoder_;
  PatchEncoder merge_encoder_;
};

}  // namespace ckptdb::engine
