#include "common/nodes.hpp"

#include <cstring>
#include <map>

namespace ckptdb::formats {
namespace {

Value unlink(const Value& node, const std::string& name, std::map<std::string, Value>& done) {
  if (const auto* link = node.get_if<Link>()) {
    if (!done.contains(link->target)) {
      unsupported("{} closes a cycle, which this format cannot hold", quote(name));
    }
    return done.at(link->target);
  }
  return done[name] =
             with_children(node, name, [&](const Value& child, const std::string& its_name) {
               return unlink(child, its_name, done);
             });
}

std::optional<double> number_from(std::optional<DType> dtype, std::span<const std::byte> bytes) {
  const auto as = [&](auto number) -> std::optional<double> {
    if (bytes.size() != sizeof number) {
      return std::nullopt;
    }
    std::memcpy(&number, bytes.data(), sizeof number);
    return static_cast<double>(number);
  };
  return dtype == DType::Float32   ? as(float{})
         : dtype == DType::Float64 ? as(double{})
         : dtype == DType::Int32   ? as(std::int32_t{})
         : dtype == DType::Int64   ? as(std::int64_t{})
                                   : std::nullopt;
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

Value without_links(const Value& tree) {
  std::map<std::string, Value> done;
  return unlink(tree, "", done);
}

std::optional<Value> subtree(const Snapshot& snapshot, std::string_view root) {
  if (entry_in(snapshot.tree(), root) == nullptr) {
    return std::nullopt;
  }
  return snapshot.tree({.root = std::string(root)});
}

std::optional<double> number_of(const Snapshot& snapshot, const Value& node) {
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
  if (const auto* integer = node.get_if<std::int64_t>()) {
    return static_cast<double>(*integer);
  }
  if (const auto* flag = node.get_if<bool>()) {
    return *flag ? 1 : 0;
  }
  return node.is<double>() ? std::optional(*node.get_if<double>()) : std::nullopt;
}

}  // namespace ckptdb::formats
