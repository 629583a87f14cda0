#include "pickle/keys.hpp"

#include <fmt/ranges.h>

#include "common/nodes.hpp"
#include "pickle/numpy.hpp"

namespace ckptdb::formats::pickle {
namespace {

/// Different values get different texts.
std::string spelled(const Value& node) {
  if (const auto* text = node.get_if<std::string>()) {
    return fmt::format("{:?}", *text);
  }
  if (const auto* tagged = node.get_if<Tagged>()) {
    const auto* type_name = tagged->extra.get_if<std::string>();
    return (type_name != nullptr ? *type_name : tagged->tag) + spelled(tagged->content);
  }
  if (!node.is<Dict>() && sequence_in(node) == nullptr) {
    return key_names({{node, None()}})[0];
  }
  std::vector<std::string> parts;
  for (const Child& child : children_in(node)) {
    parts.push_back((node.is<Dict>() ? child.part + "=" : "") + spelled(*child.value));
  }
  return fmt::format("({})", fmt::join(parts, ", "));
}

}  // namespace

bool can_be_key(const Object& object) {
  constexpr std::size_t kMostObjectsInKey = 128;
  std::vector<const Object*> found{&object};
  for (std::size_t at = 0; at < found.size(); ++at) {
    const Object& each = *found[at];
    if (each.kind == Kind::Persistent || makes_array(each) ||
        found.size() + each.items.size() > kMostObjectsInKey) {
      return false;
    }
    found.insert(found.end(), each.items.begin(), each.items.end());
    for (const Object* part :
         {each.arguments, each.state, static_cast<const Object*>(each.appended)}) {
      if (part != nullptr) {
        found.push_back(part);
      }
    }
  }
  return true;
}

Value as_key(const Value& key) {
  const Value& content = content_of(key);
  const bool is_scalar = !content.is<Dict>() && sequence_in(content) == nullptr;
  return is_scalar ? key : Tagged{std::string(kKeyTag), spelled(key), key};
}

}  // namespace ckptdb::formats::pickle
