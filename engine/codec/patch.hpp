#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "codec/bytes.hpp"
#include "codec/compare.hpp"

// A patch lists groups of changed words: runs, and scattered words with a byte for each gap.
// Steps of one width make applying it a loop without branches, which a long chain needs.
namespace ckptdb::engine {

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

  std::vector<Difference> blocks_;
  std::vector<std::uint32_t> changed_;
  Bytes gaps_;
  Bytes differences_;
  ByteWriter patch_;
};

/// Returns which 64ths of the page it wrote to, as bits. Throws Corruption if `patch` is malformed.
std::uint64_t apply_patch(ByteView patch, std::span<std::byte> page);

}  // namespace ckptdb::engine
