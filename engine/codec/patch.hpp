#pragma once

// The codec of patch layers, for pages in which few words changed. A patch lists groups of changed
// words with their differences: runs, and scattered words with a byte for each gap. Steps of one
// width make applying a patch a loop without branches, which a long chain of patches needs.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "codec/bytes.hpp"

namespace ckptdb::engine {

inline constexpr std::uint32_t kComparedBlock = 64;

struct ChangedBlock {
  std::uint32_t offset = 0;  ///< A multiple of kComparedBlock.
  std::uint64_t bytes = 0;   ///< Bit N is set if the byte at `offset` + N differs.

  bool operator==(const ChangedBlock&) const = default;
};

/// The blocks in which two pages of one size differ, in order. The result lies in `scratch`.
[[nodiscard]] std::span<const ChangedBlock> compare(ByteView a, ByteView b,
                                                    std::vector<ChangedBlock>& scratch);

/// Makes patches for one thread, and keeps its memory from one to the next.
class PatchEncoder {
 public:
  /// What turns `before` into `after`, or nothing if that takes more than `most_bytes`. The two
  /// have one size, a multiple of `word_size`. The result is valid until the next call.
  [[nodiscard]] std::optional<ByteView> encode(ByteView before, ByteView after,
                                               std::uint64_t word_size, std::uint64_t most_bytes);

 private:
  template <typename Word>
  bool list_changed_words(ByteView before, ByteView after, std::uint64_t most);
  template <typename Word>
  bool write_groups(ByteView before, ByteView after, std::uint64_t most_bytes);

  std::vector<ChangedBlock> blocks_;
  std::vector<std::uint32_t> changed_;
  Bytes gaps_;
  Bytes differences_;
  ByteWriter patch_;
};

/// Returns which 64ths of the page it wrote to, as bits. Throws Corruption if `patch` is malformed.
std::uint64_t apply_patch(ByteView patch, std::span<std::byte> page);

}  // namespace ckptdb::engine
