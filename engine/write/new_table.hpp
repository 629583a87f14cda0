#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "format/tensor_table.hpp"

namespace ckptdb::engine {

/// A tensor table in the making. Its records are in the order of the tree, which is the order that
/// they are most likely to be read in, until their boxes have been written.
class NewTable {
 public:
  /// Has room for `count` records, and up to that many stay where they are until sorted().
  explicit NewTable(std::size_t count);

  /// `node` is the Tensor or TensorInfo that stands for it in the tree.
  /// Throws InvalidArgument for attributes that are past their limit.
  TensorRecord& add(const void* node, TensorInfo info);

  [[nodiscard]] Bytes encode_tree_of(const Value& tree) const;

  /// In order of name.
  [[nodiscard]] std::span<const TensorRecord> sorted();

 private:
  /// Where each record would be in order of name.
  [[nodiscard]] std::vector<std::size_t> positions_by_name() const;

  std::vector<const void*> nodes_;
  std::vector<TensorRecord> records_;
};

}  // namespace ckptdb::engine
