#pragma once

// The codec of coded patches, which take close to the entropy of a step of training. Such a step
// moves most of the values that it changes by one unit, and a few by far more. So the changes are
// divided into groups by the size of their differences. Within a group the differences have one
// width and the gaps are Rice codes, and both can be decoded in vectors and without branches.

#include <cstdint>
#include <span>
#include <vector>

#include "codec/changes.hpp"

namespace ckptdb::engine {

/// Makes coded patches for one thread, and keeps its memory from one to the next.
class PatchCoder {
 public:
  /// About how many bytes write() would take, from a sample of the changes. There are some.
  [[nodiscard]] static std::uint64_t estimate(const Changes& changes);

  void write(const Changes& changes, ByteWriter& out);

 private:
  /// A difference's class is the bit width of its zigzag form less one, and at least 1.
  static constexpr std::size_t kClasses = 65;

  void divide_into_groups(const Changes& changes);
  void write_group(std::span<const std::uint32_t> positions, std::span<const std::uint64_t> zigzags,
                   ByteWriter& out);

  std::array<std::uint8_t, kClasses> group_of_class_{};
  std::vector<std::size_t> group_sizes_;
  Buffer classes_;
  Buffer positions_;
  Buffer zigzags_;
  Buffer bits_;
};

/// As apply_patch().
void apply_coded_patch(ByteView patch, std::span<std::byte> page, PatchOptions options);

}  // namespace ckptdb::engine
