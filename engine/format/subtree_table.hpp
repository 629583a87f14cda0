#pragma once

// A table of where the parts of a large state tree lie in its manifest, so that loading one part
// does not decode the rest. A small tree has no such table.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "format/sorted_table.hpp"
#include "format/tensor_table.hpp"

namespace ckptdb::engine {

struct Subtree {
  std::string root;  ///< The name of its top node.
  Section section;   ///< Its bytes, which lie within those of the whole tree.
  /// How many names in the tensor table sort before `root` and a slash.
  std::uint64_t first_tensor = 0;

  [[nodiscard]] const std::string& name() const { return root; }
  [[nodiscard]] static std::vector<Subtree> decode_block(ByteReader& in);
};

using SubtreeTable = SortedTable<Subtree>;

/// Appends the table for the encoded tree at `tree` in `body`, if that is large enough to need one.
/// `tensors` is the manifest's tensor table.
[[nodiscard]] std::optional<Section> append_subtree_table(ByteWriter& body, const Section& tree,
                                                          std::span<const TensorRecord> tensors);

}  // namespace ckptdb::engine
