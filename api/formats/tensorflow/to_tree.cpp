#include <algorithm>
#include <optional>
#include <set>

#include "tensorflow/graph.hpp"

namespace ckptdb::formats::tensorflow {
namespace {

std::string name_below(const std::string& parent, const std::string& key) {
  std::string name = child_name(parent, key_names({{key, None()}})[0]);
  if (name.size() > limits::kNameBytes ||
      static_cast<std::uint64_t>(std::ranges::count(name, '/')) >= limits::kTreeDepth) {
    unsupported("its object graph is too deep, or has too long a name, at {}", quote(name));
  }
  return name;
}

class TreeMaker {
 public:
  TreeMaker(const Graph& graph, const Bundle& bundle)
      : graph_(graph), bundle_(bundle), placements_(graph.size()) {}

  Value run() {
    find_homes();
    Dict root = entries_of(0);
    Dict unlisted;
    for (const auto& [key, value] : bundle_) {
      if (!used_.contains(key) && key != kGraphKey) {
        unlisted.emplace_back(key, value);
      }
    }
    if (!unlisted.empty()) {
      root.emplace_back(kUnlistedKey, std::move(unlisted));
    }
    return root;
  }

 private:
  struct Placement {
    const void* edge = nullptr;  ///< The child or slot by which it is first reached.
    std::string name;            ///< In the tree.
    std::string path;            ///< As TensorFlow writes it.
    bool is_shared = false;
  };

  /// Breadth first, and slots after all else.
  void find_homes() {
    std::vector<std::size_t> order{0};
    placements_[0].emplace();
    const auto reach = [&](std::size_t node, const void* edge, const std::string& name,
                           const std::string& path) {
      if (placements_[node]) {
        placements_[node]->is_shared = true;
      } else {
        placements_[node] = {edge, name, path};
        order.push_back(node);
      }
    };
    std::size_t next = 0;
    for (std::size_t slotted = 0; slotted < order.size(); ++slotted) {
      for (; next < order.size(); ++next) {
        const Placement placement = *placements_[order[next]];
        for (const Node::Edge& edge : graph_[order[next]].children) {
          reach(edge.node, &edge, name_below(placement.name, edge.name),
                extend_path(placement.path, edge.name));
        }
      }
      const std::string slots = name_below(placements_[order[slotted]]->name, kSlotsKey);
      for (const Node::Slot& slot : graph_[order[slotted]].slots) {
        if (!placements_[slot.variable]) {
          malformed("the slot {} belongs to a variable that nothing leads to", quote(slot.name));
        }
        const std::string name =
            name_below(name_below(slots, placements_[slot.variable]->path), slot.name);
        reach(slot.node, &slot, name, name);
      }
    }
  }

  Value value_at(const void* edge, std::size_t id) {
    const Placement& placement = *placements_[id];
    if (placement.edge != edge) {
      return Link{placement.name};
    }
    const Node& node = graph_[id];
    if (node.children.empty() && node.slots.empty() && node.saver.empty() &&
        node.attributes.size() == 1 && node.attributes[0].name == kVariableValue &&
        bundle_.contains(node.attributes[0].key)) {
      // No link can lead to a string, so one that is shared keeps its dict.
      if (bundle_.at(node.attributes[0].key).is<Tensor>() || !placement.is_shared) {
        return value_of(node.attributes[0]);
      }
    }
    return entries_of(id);
  }

  Dict entries_of(std::size_t id) {
    const Node& node = graph_[id];
    Dict entries;
    for (const Node::Edge& edge : node.children) {
      if (edge.name == kAttributesKey || edge.name == kSlotsKey || edge.name == kSaverKey ||
          edge.name == kUnlistedKey) {
        unsupported("an object in it has a child named {}", quote(edge.name));
      }
      entries.emplace_back(edge.name, value_at(&edge, edge.node));
    }
    Dict attributes;
    for (const Node::Attribute& attribute : node.attributes) {
      attributes.emplace_back(attribute.name, value_of(attribute));
    }
    std::map<std::string, Dict> slots;
    for (const Node::Slot& slot : node.slots) {
      slots[placements_[slot.variable]->path].emplace_back(slot.name, value_at(&slot, slot.node));
    }
    if (!attributes.empty()) {
      entries.emplace_back(kAttributesKey, std::move(attributes));
    }
    if (!slots.empty()) {
      entries.emplace_back(kSlotsKey, Dict(slots.begin(), slots.end()));
    }
    if (!node.saver.empty()) {
      entries.emplace_back(kSaverKey, List(node.saver.begin(), node.saver.end()));
    }
    return entries;
  }

  Value value_of(const Node::Attribute& attribute) {
    const auto claim = [&](const std::string& key) {
      if (!used_.insert(key).second) {
        malformed("two of its objects claim {}", quote(key));
      }
    };
    auto found = bundle_.lower_bound(attribute.key);
    if (found != bundle_.end() && found->first == attribute.key) {
      claim(found->first);
      if (!found->second.is<Tensor>() || attribute.full_name.empty()) {
        return found->second;
      }
      Tensor tensor = *found->second.get_if<Tensor>();
      tensor.attributes.emplace(kFullName, attribute.full_name);
      return tensor;
    }
    // A lookup table, for one, has "-keys" and "-values" after the key.
    Dict by_suffix;
    for (; found != bundle_.end() && found->first.starts_with(attribute.key); ++found) {
      claim(found->first);
      by_suffix.emplace_back(found->first.substr(attribute.key.size()), found->second);
    }
    if (by_suffix.empty()) {
      malformed("its object graph names {}, which it does not hold", quote(attribute.key));
    }
    return by_suffix;
  }

  const Graph& graph_;
  const Bundle& bundle_;
  std::vector<std::optional<Placement>> placements_;
  std::set<std::string> used_;
};

}  // namespace

Value tree_of(const Graph& graph, const Bundle& bundle) { return TreeMaker(graph, bundle).run(); }

}  // namespace ckptdb::formats::tensorflow
