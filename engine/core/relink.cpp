#include "core/relink.hpp"

#include <unordered_map>

namespace ckptdb::engine {
namespace {

class Relinker {
 public:
  Relinker(const LinkTargets& targets, std::span<const Replaced> replaced) : targets_(targets) {
    for (const auto& [original, name] : replaced) {
      placed_.emplace(identity(*original), name);
    }
  }

  Value place(const Value& link_or_node, const std::string& name, std::uint64_t depth) {
    const Value& node = targets_.resolve(link_or_node);
    if (const void* container = identity(node)) {
      const auto [first, is_first] = placed_.try_emplace(container, name);
      if (!is_first) {
        return Link{first->second};
      }
    }
    return rebuild(node, name, depth);
  }

 private:
  static const void* identity(const Value& node) {
    if (const auto* tagged = node.get_if<Tagged>()) {
      return tagged;
    }
    if (const auto* dict = node.get_if<Dict>()) {
      return dict;
    }
    return items_of(node);
  }

  Value rebuild(const Value& node, const std::string& name, std::uint64_t depth) {
    if (identity(node) == nullptr) {
      return node;
    }
    check_depth(depth);
    if (const auto* tagged = node.get_if<Tagged>()) {
      return Tagged{tagged->tag, rebuild(tagged->content, name, depth + 1), tagged->extra};
    }
    if (const auto* dict = node.get_if<Dict>()) {
      const auto parts = key_names(*dict);
      Dict entries = *dict;
      for (std::size_t at = 0; at < entries.size(); ++at) {
        entries[at].second = place((*dict)[at].second, child_name(name, parts[at]), depth + 1);
      }
      return entries;
    }
    List items;
    for (const Value& item : *items_of(node)) {
      items.push_back(place(item, child_name(name, std::to_string(items.size())), depth + 1));
    }
    return node.is<Tuple>() ? Value(Tuple{std::move(items)}) : Value(std::move(items));
  }

  const LinkTargets& targets_;
  std::unordered_map<const void*, std::string> placed_;
};

}  // namespace

Value relink(const Value& part, const LinkTargets& targets, std::span<const Replaced> replaced) {
  return targets.empty() ? part : Relinker(targets, replaced).place(part, "", 0);
}

}  // namespace ckptdb::engine
