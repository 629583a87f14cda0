#include "common/tree_builder.hpp"

#include "common/nodes.hpp"

namespace ckptdb::formats {

void TreeBuilder::add(const std::vector<Step>& path, MakeLeaf make) {
  if (path.size() > limits::kTreeDepth) {
    unsupported("it is nested too deeply");
  }
  Node* node = &root_;
  for (const Step& step : path) {
    if (node->make || (!node->order.empty() && node->order[0]->index() != step.index())) {
      malformed("its path clashes with another's");
    }
    const auto [child, is_new] = node->children.try_emplace(step);
    if (is_new) {
      child->second = std::make_unique<Node>();
      node->order.push_back(&child->first);
    }
    node = child->second.get();
  }
  if (node->make || !node->order.empty()) {
    malformed("its path clashes with another's");
  }
  node->make = std::move(make);
}

Value TreeBuilder::build(const std::string& name) const {
  std::uint64_t gaps_left = 1'000'000;  // Or one index could claim any amount of memory.
  return build(root_, name, gaps_left);
}

Value TreeBuilder::build(const Node& node, const std::string& name, std::uint64_t& gaps_left) {
  if (node.make) {
    return node.make(name);
  }
  if (node.order.empty() || std::holds_alternative<std::string>(*node.order[0])) {
    Dict entries;
    for (const Step* step : node.order) {
      const auto& key = std::get<std::string>(*step);
      entries.emplace_back(
          key, build(*node.children.at(*step), child_name(name, part_of_key(key)), gaps_left));
    }
    return entries;
  }
  List items;
  for (const auto& [step, child] : node.children) {
    const auto index = std::get<std::uint64_t>(step);
    if (index - items.size() > gaps_left) {
      malformed("the list {} lacks most of its items", quote(name));
    }
    gaps_left -= index - items.size();
    items.resize(index);
    items.push_back(build(*child, child_name(name, std::to_string(index)), gaps_left));
  }
  return items;
}

}  // namespace ckptdb::formats
