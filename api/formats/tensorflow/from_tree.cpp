#include "common/nodes.hpp"
#include "tensorflow/graph.hpp"
#include "tensorflow/strings.hpp"

namespace ckptdb::formats::tensorflow {
namespace {

bool is_variable(const Value& value) {
  return content_of(value).is<TensorInfo>() || encode_strings(value);
}

class GraphMaker {
 public:
  GraphMaker(const Value& tree, std::string root) : root_(std::move(root)) {
    list_nodes(tree, "");
    reach(tree, "", "");
  }

  /// Breadth first, and slots after all else, which gives the keys that TensorFlow would.
  Bundle run() {
    std::size_t next = 0;
    for (std::size_t slotted = 0; slotted < graph_.size(); ++slotted) {
      for (; next < graph_.size(); ++next) {
        fill(next);
      }
      add_slots(slotted);
    }
    add(kGraphKey, copy_of(encode_graph(graph_)));
    return std::move(bundle_);
  }

 private:
  struct Source {
    const Value* value;
    std::string name;  ///< In the tree.
    std::string path;  ///< As TensorFlow writes it.
  };

  void list_nodes(const Value& node, const std::string& name) {
    const auto children = children_in(node);
    if (!node.is<Bytes>()) {
      by_name_.emplace(name, &node);
    }
    for (const Child& child : children) {
      list_nodes(*child.value, child_name(name, child.part));
    }
  }

  std::size_t reach(const Value& node, std::string name, const std::string& path) {
    const Value* value = &node;
    if (const auto* link = node.get_if<Link>()) {
      value = by_name_.at(name = link->target);
    }
    const auto* tensor = value->get_if<TensorInfo>();
    const auto [known, is_new] = ids_.try_emplace(
        {tensor != nullptr, tensor != nullptr ? tensor->tied_to : name}, graph_.size());
    if (is_new) {
      by_path_.emplace(path, graph_.size());
      graph_.emplace_back();
      sources_.push_back({value, std::move(name), path});
    }
    return known->second;
  }

  void fill(std::size_t id) {
    const auto [value, name, path] = sources_[id];
    if (is_variable(*value)) {
      add_attribute(id, kVariableValue, *value);
      return;
    }
    if (!content_of(*value).is<Dict>() && sequence_in(*value) == nullptr) {
      unsupported(
          "{} is a value other than a tensor, which this format cannot hold; choose tensors with "
          "root or include",
          quote(child_name(root_, name)));
    }
    for (const Child& child : children_in(*value)) {
      if (!add_special(id, child) && !child.value->is<None>()) {
        const std::size_t node =
            reach(*child.value, child_name(name, child.part), extend_path(path, child.key));
        graph_[id].children.push_back({node, child.key});
      }
    }
  }

  bool add_special(std::size_t id, const Child& child) {
    if (child.key != kAttributesKey && child.key != kUnlistedKey && child.key != kSaverKey) {
      return child.key == kSlotsKey;
    }
    for (const Child& each : children_in(*child.value)) {
      if (child.key == kAttributesKey) {
        add_attribute(id, each.key, *each.value);
      } else if (child.key == kUnlistedKey) {
        add(each.key, *each.value);
      } else if (const auto* text = each.value->get_if<std::string>()) {
        graph_[id].saver.push_back(*text);
      }
    }
    return true;
  }

  void add_attribute(std::size_t id, const std::string& name, const Value& value) {
    const std::string key = extend_path(sources_[id].path + "/" + kAttributesKey, name);
    const auto* tensor = value.get_if<TensorInfo>();
    const auto* full_name =
        tensor != nullptr ? property_in<std::string>(tensor->attributes, kFullName) : nullptr;
    graph_[id].attributes.push_back({name, full_name != nullptr ? *full_name : "", key});
    if (is_variable(value) || children_in(value).empty()) {
      add(key, value);
      return;
    }
    for (const Child& part : children_in(value)) {
      add(key + part.key, *part.value);
    }
  }

  void add_slots(std::size_t id) {
    const auto [value, name, path] = sources_[id];
    const Value* slots = entry_in(*value, kSlotsKey);
    for (const Child& variable : slots != nullptr ? children_in(*slots) : std::vector<Child>()) {
      const std::string its_name = child_name(child_name(name, kSlotsKey), variable.part);
      if (!by_path_.contains(variable.key)) {
        unsupported("{} are the slots of a variable that is not in the export",
                    quote(child_name(root_, its_name)));
      }
      for (const Child& slot : children_in(*variable.value)) {
        const std::size_t node =
            reach(*slot.value, child_name(its_name, slot.part),
                  extend_path(fmt::format("{}/{}/{}", variable.key, kSlotsKey, path), slot.key));
        graph_[id].slots.push_back({by_path_.at(variable.key), slot.key, node});
      }
    }
  }

  void add(const std::string& key, const Value& value) {
    if (!bundle_.emplace(key, content_of(value)).second) {
      unsupported("two tensors would have the key {}", quote(key));
    }
  }

  std::string root_;
  std::map<std::string, const Value*> by_name_;
  std::map<std::pair<bool, std::string>, std::size_t> ids_;  ///< Of tensors, and of all else.
  std::map<std::string, std::size_t> by_path_;
  Graph graph_;
  std::vector<Source> sources_;
  Bundle bundle_;
};

}  // namespace

Bundle bundle_of(const Value& tree, const std::string& root) {
  return GraphMaker(tree, root).run();
}

}  // namespace ckptdb::formats::tensorflow
