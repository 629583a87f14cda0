#include "write/new_table.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "format/properties.hpp"
#include "format/state_tree.hpp"

namespace ckptdb::engine {

NewTable::NewTable(std::size_t count) {
  nodes_.reserve(count);
  records_.reserve(count);
}

TensorRecord& NewTable::add(const void* node, TensorInfo info) {
  check_properties(info.attributes);
  nodes_.push_back(node);
  return records_.emplace_back(TensorRecord{std::move(info)});
}

std::vector<std::size_t> NewTable::positions_by_name() const {
  std::vector<std::size_t> by_name(records_.size());
  std::iota(by_name.begin(), by_name.end(), 0);
  // Numbered names lie in long runs, which suit a merge sort and drive std::sort to its heap.
  std::ranges::stable_sort(
      by_name, {}, [&](std::size_t at) -> const std::string& { return records_[at].info.name; });
  std::vector<std::size_t> positions(records_.size());
  for (std::size_t position = 0; position < by_name.size(); ++position) {
    positions[by_name[position]] = position;
  }
  return positions;
}

Bytes NewTable::encode_tree_of(const Value& tree) const {
  const std::vector<std::size_t> positions = positions_by_name();
  std::unordered_map<const void*, std::size_t> by_node(nodes_.size());
  for (std::size_t at = 0; at < nodes_.size(); ++at) {
    by_node.emplace(nodes_[at], positions[at]);
  }
  return encode_tree(tree, [&](const Value& node) {
    const void* tensor = node.get_if<Tensor>();
    return by_node.at(tensor != nullptr ? tensor : node.get_if<TensorInfo>());
  });
}

std::span<const TensorRecord> NewTable::sorted() {
  // Records are large, so each swap puts one where it will stay.
  std::vector<std::size_t> positions = positions_by_name();
  for (std::size_t at = 0; at < positions.size(); ++at) {
    while (positions[at] != at) {
      std::swap(records_[at], records_[positions[at]]);
      std::swap(positions[at], positions[positions[at]]);
    }
  }
  return records_;
}

}  // namespace ckptdb::engine
