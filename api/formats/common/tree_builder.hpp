#pragma once

// Builds a state tree for a format that stores a flat list of leaves, each with its path.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats {

class TreeBuilder {
 public:
  /// A dict's key, or a list's index.
  using Step = std::variant<std::string, std::uint64_t>;
  /// Makes a leaf, given the name that it will have.
  using MakeLeaf = std::function<Value(const std::string& name)>;

  /// Throws Corruption if the path clashes with an earlier one, and Unsupported if it is too long.
  void add(const std::vector<Step>& path, MakeLeaf make);

  /// `name` is where the tree will stand. Keys keep the order in which they came. A list has none
  /// at each index that got no leaf.
  [[nodiscard]] Value build(const std::string& name) const;

 private:
  struct Node {
    MakeLeaf make;
    std::map<Step, std::unique_ptr<Node>> children;
    std::vector<const Step*> order;
  };

  static Value build(const Node& node, const std::string& name, std::uint64_t& gaps_left);

  Node root_;
};

}  // namespace ckptdb::formats
