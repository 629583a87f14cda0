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

Bytes NewTable::encode_tree_of(const Value& tree) const {
  std::vector<std::size_t> by_name(records_.size());
  std::iota(by_name.begin(), by_name.end(), 0);
  std::ranges::sort(by_name, {},
                    [&](std::size_t at) -> const std::string& { return records_[at].info.name; });
  std::vector<std::size_t> positions(records_.size());
  for (std::size_t position = 0; position < by_name.size(); ++position) {
    positions[by_name[position]] = position;
  }
  std::unordered_map<const void*, std::size_t> by_node;
  for (std::size_t at = 0; at < nodes_.size(); ++at) {
    by_node.emplace(nodes_[at], positions[at]);
  }
  return encode_tree(tree, [&](const Value& node) {
    const void* tensor = node.get_if<Tensor>();
    return by_node.at(tensor != nullptr ? tensor : node.get_if<TensorInfo>());
  });
}

std::span<const TensorRecord> NewTable::sorted() {
  std::ranges::sort(records_, {},
                    [](const TensorRecord& each) -> const std::string& { return each.info.name; });
  return records_;
}

}  // namespace ckptdb::engine
