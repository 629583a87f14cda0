#include "common/nodes.hpp"

#include <map>
#include <unordered_set>

#include "common/scalars.hpp"

namespace ckptdb::formats {
namespace {

/// Puts a copy of its target in place of each link. The copies share memory, but are counted, since
/// a few links can stand for any number of nodes.
class Unlinker {
 public:
  Value unlink(const Value& node, const std::string& name) {
    const std::uint64_t before = copied_ + visited_++;
    if (const auto* link = node.get_if<Link>()) {
      const auto target = done_.find(link->target);
      if (target == done_.end()) {
        unsupported("{} closes a cycle, which this format cannot hold", quote(name));
      }
      if ((copied_ += target->second.nodes) > limits::kTensors) {
        unsupported("{} is reached by too many paths", quote(name));
      }
      return target->second.value;
    }
    Value rebuilt = with_children(node, name, [&](const Value& child, const std::string& its_name) {
      return unlink(child, its_name);
    });
    done_[name] = {rebuilt, copied_ + visited_ - before};
    return rebuilt;
  }

 private:
  struct Done {
    Value value;
    std::uint64_t nodes;
  };

  std::map<std::string, Done> done_;
  std::uint64_t visited_ = 0;
  std::uint64_t copied_ = 0;
};

std::optional<double> plain_number_of(const Value& node) {
  if (const auto* integer = node.get_if<std::int64_t>()) {
    return static_cast<double>(*integer);
  }
  if (const auto* flag = node.get_if<bool>()) {
    return *flag ? 1 : 0;
  }
  return node.is<double>() ? std::optional(*node.get_if<double>()) : std::nullopt;
}

std::optional<double> number_from(std::optional<DType> dtype, const Bytes& item) {
  return dtype ? plain_number_of(number_in(*dtype, item)) : std::nullopt;
}

}  // namespace

const Value& content_of(const Value& node) {
  const auto* tagged = node.get_if<Tagged>();
  return tagged != nullptr ? content_of(tagged->content) : node;
}

const List* sequence_in(const Value& node) {
  const auto* tuple = content_of(node).get_if<Tuple>();
  return tuple != nullptr ? &tuple->items : content_of(node).get_if<List>();
}

std::vector<Child> children_in(const Value& node) {
  std::vector<Child> children;
  if (const auto* dict = content_of(node).get_if<Dict>()) {
    for (const std::string& part : key_names(*dict)) {
      const auto& [key, value] = (*dict)[children.size()];
      children.push_back({key.is<std::string>() ? *key.get_if<std::string>() : part, part, &value});
    }
  } else if (const List* items = sequence_in(node)) {
    for (const Value& item : *items) {
      const std::string index = std::to_string(children.size());
      children.push_back({index, index, &item});
    }
  }
  return children;
}

const Value* entry_in(const Value& node, std::string_view key) {
  if (const auto* dict = content_of(node).get_if<Dict>()) {
    for (const auto& entry : *dict) {
      if (const auto* text = entry.first.get_if<std::string>(); text != nullptr && *text == key) {
        return &entry.second;
      }
    }
  }
  return nullptr;
}

const Value& required_in(const Value& node, std::string_view key) {
  const Value* entry = entry_in(node, key);
  if (entry == nullptr) {
    malformed("it lacks {}", quote(key));
  }
  return *entry;
}

Tuple tuple_of(const Shape& lengths) {
  Tuple tuple;
  for (const std::uint64_t length : lengths) {
    tuple.items.emplace_back(static_cast<std::int64_t>(length));
  }
  return tuple;
}

std::string part_of_key(const std::string& key) { return key_names({{key, None()}})[0]; }

std::uint64_t tensor_bytes_in(const Value& state) {
  std::unordered_set<const Tensor*> seen;
  std::uint64_t total = 0;
  for (std::vector<const Value*> unvisited{&state}; !unvisited.empty();) {
    const Value& node = content_of(*unvisited.back());
    unvisited.pop_back();
    if (const auto* tensor = node.get_if<Tensor>();
        tensor != nullptr && seen.insert(tensor).second) {
      total = std::min(total + byte_size(tensor->dtype, tensor->shape), limits::kTensorBytes);
    }
    for (const Child& child : children_in(node)) {
      unvisited.push_back(child.value);
    }
  }
  return total;
}

Value without_links(const Value& tree) { return Unlinker().unlink(tree, ""); }

std::optional<Value> subtree(const ExportView& snapshot, std::string_view root) {
  if (entry_in(snapshot.tree(), root) == nullptr) {
    return std::nullopt;
  }
  return snapshot.tree({.root = std::string(root)});
}

std::optional<double> number_of(const ExportView& snapshot, const Value& node) {
  if (const auto* tensor = node.get_if<TensorInfo>()) {
    Bytes bytes(item_size(tensor->dtype));
    if (byte_size(tensor->dtype, tensor->shape) != bytes.size()) {
      return std::nullopt;
    }
    snapshot.read(tensor->name, {}, bytes);
    return number_from(tensor->dtype, bytes);
  }
  if (const auto* tagged = node.get_if<Tagged>(); tagged != nullptr &&
                                                  tagged->tag.starts_with(kNumpyScalarTag) &&
                                                  tagged->content.is<Bytes>()) {
    return number_from(find_dtype(tagged->tag.substr(kNumpyScalarTag.size())),
                       *tagged->content.get_if<Bytes>());
  }
  return plain_number_of(node);
}

}  // namespace ckptdb::formats
