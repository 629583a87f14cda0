#pragma once

// Adding, replacing and removing the nodes of a state tree by name. No change leaves a link without
// its target.

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ckptdb/value.hpp"

namespace ckptdb::engine {

/// A state tree that can be changed by name. A name may pass through links, and what changes there
/// changes under every name, as in a container that two variables share.
class EditedTree {
 public:
  explicit EditedTree(Value root);

  /// The tensor that has this name, to be read or replaced. Null if there is no such tensor.
  [[nodiscard]] Value* find_tensor(std::string_view name);
  [[nodiscard]] bool contains(std::string_view name);

  // Both throw InvalidArgument, and change nothing, if a link leads to what they would remove.
  /// Adds any dicts that are missing above `name`. Links in `value` are relative to `value`.
  void set(std::string_view name, const Value& value);
  /// Throws NotFound.
  void erase(std::string_view name);

  [[nodiscard]] Value build() const { return root_.build(); }

 private:
  /// A container is opened when a name first passes through it. `children` then overrides `value`.
  struct Node {
    Value value;
    bool is_open = false;
    std::vector<std::pair<Value, std::string>> keys{};  ///< In order, each with its name part.
    std::map<std::string, Node, std::less<>> children{};

    void open();
    [[nodiscard]] Value build() const;
  };

  /// The deepest node that a name reaches.
  struct Place {
    Node* node;
    std::string name;       ///< The name of `node`, by a path without links.
    std::string_view rest;  ///< The parts of the name that lead to no node.
  };

  [[nodiscard]] Place descend(std::string_view name);
  [[nodiscard]] Place through_link(Place place);
  void check_no_link_into(const std::string& removed, const std::string& moved) const;

  Node root_;
  bool has_links_;
};

}  // namespace ckptdb::engine
