#pragma once

// The encoded forms of a page, and the limits on chains of them, which bound what reading a page
// can cost.

#include <cstdint>
#include <optional>

#include "codec/packing.hpp"
#include "codec/patch.hpp"
#include "format/tensor_table.hpp"

namespace ckptdb::engine {

/// Pages that are written raw again at the same time, so that they stay a run worth mapping.
inline constexpr std::uint64_t kPagesRewrittenTogether = 8;

/// The most bytes that another patch on `earlier` may take, which is zero once it is time to write
/// the page raw. The patch is for the page `at` of `table`.
[[nodiscard]] std::uint64_t room_for_patch(const Page& earlier, const TableRef& table,
                                           std::size_t at);

/// What a chain of layers on a base costs to read, where this is the most that compaction allows:
/// eight times the page's size, 40 deltas or 80 patches. Small pages get shorter chains, since each
/// layer is a read of its own and a line in a table.
inline constexpr std::uint64_t kFullChain = std::uint64_t{1} << 16U;
/// A new chain stops here, so that later compactions can put newer snapshots below it.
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
  /// Packed, or else raw.
  [[nodiscard]] EncodedLayer encode_whole(ByteView page, WordForm words,
                                          Effort effort = Effort::Thorough);
  /// A patch or a delta that turns `base` into `page`, if that is clearly smaller than the whole.
  [[nodiscard]] std::optional<EncodedLayer> encode_difference(ByteView base, ByteView page,
                                                              WordForm words);
  [[nodiscard]] PatchEncoder& patch_encoder() { return patch_encoder_; }

 private:
  Packer whole_;
  Packer difference_;
  PatchEncoder patch_encoder_;
};

}  // namespace ckptdb::engine
