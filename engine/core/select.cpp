#include "core/select.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/tree.hpp"

namespace ckptdb::engine {
namespace {

const Value& find_root(const Value& tree, const LinkTargets& targets, std::string_view root) {
  const Value* node = &tree;
  for (std::string_view rest = root; !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find('/'));
    rest.remove_prefix(std::min(rest.size(), part.size() + 1));
    node = find_child(*node, part);
    if (node == nullptr) {
      fail(ErrorCode::NotFound, "nothing is named {}", cite(root));
    }
    node = &targets.resolve(*node);
  }
  return *node;
}

/// Drops what no glob matches. Links in the result still lead into the original tree.
class Filter {
 public:
  Filter(const Selection& selection, const LinkTargets& targets)
      : selection_(selection), targets_(targets) {}

  std::optional<Value> apply(const Value& node, const std::string& name, bool through_link) const {
    if (matches(name)) {
      return node;
    }
    if (const auto* link = node.get_if<Link>()) {
      // The same paths have names here as in list_tensors().
      if (through_link || relative_name(child_name(selection_.root, name), link->target)) {
        return std::nullopt;
      }
      return apply(targets_.resolve(node), name, true);
    }
    const Value& content = untagged(node);
    if (const auto* dict = content.get_if<Dict>()) {
      return apply_to_dict(*dict, name, through_link);
    }
    return items_of(content) != nullptr ? apply_to_items(content, name, through_link)
                                        : std::nullopt;
  }

 private:
  bool matches(const std::string& name) const {
    const std::string whole = child_name(selection_.root, name);
    return std::ranges::any_of(selection_.include, [&](const std::string& glob) {
      return glob == whole || glob == name ||
             ::fnmatch(glob.c_str(), whole.c_str(), FNM_NOESCAPE) == 0 ||
             ::fnmatch(glob.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
    });
  }

  std::optional<Value> apply_to_dict(const Dict& dict, const std::string& name,
                                     bool through_link) const {
    const auto parts = key_names(dict);
    Dict kept;
    for (std::size_t at = 0; at < dict.size(); ++at) {
      if (auto child = apply(dict[at].second, child_name(name, parts[at]), through_link)) {
        kept.emplace_back(dict[at].first, std::move(*child));
      }
    }
    return kept.empty() ? std::nullopt : std::optional<Value>(std::move(kept));
  }

  std::optional<Value> apply_to_items(const Value& sequence, const std::string& name,
                                      bool through_link) const {
    const List& items = *items_of(sequence);
    List kept(items.size());
    bool any = false;
    for (std::size_t at = 0; at < items.size(); ++at) {
      if (auto child = apply(items[at], child_name(name, std::to_string(at)), through_link)) {
        kept[at] = std::move(*child);
        any = true;
      }
    }
    if (!any) {
      return std::nullopt;
    }
    return sequence.is<Tuple>() ? Value(Tuple{std::move(kept)}) : Value(std::move(kept));
  }

  const Selection& selection_;
  const LinkTargets& targets_;
};

/// Rebuilds a tree so that each container stands where it is first reached, and is a link after.
class Relinker {
 public:
  explicit Relinker(const LinkTargets& targets) : targets_(targets) {}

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

Value select(const Value& tree, const Selection& selection) {
  const LinkTargets targets(tree);
  Value selected = find_root(tree, targets, selection.root);
  if (!selection.include.empty()) {
    auto kept = Filter(selection, targets).apply(selected, "", false);
    if (!kept) {
      fail(ErrorCode::NotFound, "no name matches {}",
           cite(fmt::format("{}", fmt::join(selection.include, "' or '"))));
    }
    selected = std::move(*kept);
  }
  return targets.empty() ? selected : Relinker(targets).place(selected, "", 0);
}

}  // namespace ckptdb::engine
