#pragma once

// Walks and rebuilds a snapshot's state tree, looking through tags. The given tree never changes.

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats {

/// What `node` holds under any tags.
[[nodiscard]] const Value& content_of(const Value& node);
/// The items of a list or tuple, else null.
[[nodiscard]] const List* sequence_in(const Value& node);

struct Child {
  std::string key;   ///< As it was typed.
  std::string part;  ///< As it stands in a name.
  const Value* value;
};

/// Of a dict, list or tuple, through any tags. None for anything else.
[[nodiscard]] std::vector<Child> children_in(const Value& node);
/// The value of a dict's string key, or null.
[[nodiscard]] const Value* entry_in(const Value& node, std::string_view key);

/// The same, but it throws Corruption if the key is missing.
[[nodiscard]] const Value& required_in(const Value& node, std::string_view key);

/// For a value that came from a file. Throws Corruption if it is of another type.
template <typename T>
[[nodiscard]] const T& expected(const Value& node, std::string_view what) {
  const T* value = content_of(node).get_if<T>();
  if (value == nullptr) {
    malformed("{} is of the wrong type", quote(what));
  }
  return *value;
}

[[nodiscard]] Tuple tuple_of(const Shape& lengths);

/// The part that a string key adds to the names below it.
[[nodiscard]] std::string part_of_key(const std::string& key);

/// The bytes of the distinct tensors in a state that a converter has made.
[[nodiscard]] std::uint64_t tensor_bytes_in(const Value& state);

/// The same tree with what each link leads to in its place. Throws Unsupported for a cycle.
[[nodiscard]] Value without_links(const Value& tree);
/// Nothing if it has no node of that name.
[[nodiscard]] std::optional<Value> subtree(const ExportView& snapshot, std::string_view root);

/// A bool, an integer, a float, or a tensor or NumPy scalar that is one of those.
[[nodiscard]] std::optional<double> number_of(const ExportView& snapshot, const Value& node);

/// The same containers and tags, with `replace(child, its name)` for each child.
template <typename Replace>
Value with_children(const Value& node, const std::string& name, const Replace& replace) {
  if (const auto* tagged = node.get_if<Tagged>()) {
    return Tagged{tagged->tag, replace(tagged->content, name), tagged->extra};
  }
  List items;
  for (const Child& child : children_in(node)) {
    items.push_back(replace(*child.value, child_name(name, child.part)));
  }
  if (const auto* dict = node.get_if<Dict>()) {
    Dict entries = *dict;
    for (std::size_t at = 0; at < entries.size(); ++at) {
      entries[at].second = items[at];
    }
    return entries;
  }
  return node.is<Tuple>()  ? Tuple{std::move(items)}
         : node.is<List>() ? Value(std::move(items))
                           : node;
}

template <typename T>
[[nodiscard]] const T* property_in(const Properties& properties, std::string_view name) {
  const auto found = properties.find(name);
  return found != properties.end() ? std::get_if<T>(&found->second) : nullptr;
}

}  // namespace ckptdb::formats
