#pragma once

// Patches, which hold the changes to a page in which few words changed. A plain patch lists groups
// of whole differences: runs, and scattered words with a byte for each gap. It is the quicker to
// apply. A coded patch (codec/coded_patch.hpp) is far smaller where most differences are small.

#include <cstdint>
#include <optional>
#include <span>

#include "codec/coded_patch.hpp"
#include "codec/layer.hpp"

namespace ckptdb::engine {

struct PatchLimits {
  std::uint64_t bytes = 0;
  std::uint64_t changed_words = 0;
};

/// Makes patches for one thread, and keeps its memory from one to the next.
class PatchEncoder {
 public:
  /// What turns `before` into `after`, or nothing if that would pass a limit. The two
  /// have one size, a multiple of `word_size`. The result is valid until the next call.
  [[nodiscard]] std::optional<EncodedLayer> encode(ByteView before, ByteView after,
                                                   std::uint64_t word_size, PatchLimits most);

 private:
  template <typename Word>
  void write_plain(const Changes& changes);

  ChangeFinder finder_;
  PatchCoder coder_;
  Bytes gaps_;
  Bytes differences_;
  ByteWriter patch_;
};

/// Applies a patch of either codec. Throws Corruption if the patch is malformed.
void apply_patch(const EncodedLayer& patch, std::span<std::byte> page, PatchOptions options = {});

}  // namespace ckptdb::engine
