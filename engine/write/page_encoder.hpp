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

/// The most bytes that another patch on `earlier` may take, which is zero once it is time to write
/// the page raw. The patch is for the page `at` of `table`.
[[nodiscard]] std::uint64_t room_for_patch(const Page& earlier, const TableRef& table,
                                           std::size_t at);

/// The highest chain_cost() that compaction allows, which a chain reaches at eight times the page's
/// size, 40 deltas or 80 patches. Small pages get shorter chains, since each layer is a read of its
/// own and an entry in a table.
inline constexpr std::uint64_t kFullChain = std::uint64_t{1} << 16U;
/// A new chain stops at this cost, so that later compactions can put newer snapshots below it.
inline constexpr std::uint64_t kNewChain = kFullChain / 4 * 3;

[[nodiscard]] std::uint64_t chain_cost(Codec codec, std::uint64_t size, std::uint64_t page_size);
[[nodiscard]] std::uint64_t chain_cost(const Page& page, std::uint64_t page_size);

struct EncodedLayer {
  Codec codec;
  ByteView bytes;
};

/// Finds the smallest form of pages, for one thread. A result is valid until the next call.
class PageEncoder {
 public:
  /// The page packed, or raw if packing does not shrink it.
  [[nodiscard]] EncodedLayer encode_whole(ByteView page, WordForm words,
                                          Effort effort = Effort::Thorough);
  /// A patch or a delta that turns `base` into `page`, if clearly smaller than the whole page.
  [[nodiscard]] std::optional<EncodedLayer> encode_difference(ByteView base, ByteView page,
                                                              WordForm words);
  [[nodiscard]] PatchEncoder& patch_encoder() { return patch_encoder_; }

 private:
  Packer whole_;
  Packer difference_;
  PatchEncoder patch_encoder_;
};

}  // namespace ckptdb::engine
