#include "core/select.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "ckptdb/internal/name_suggester.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/tree.hpp"

namespace ckptdb::engine {
namespace {

/// A container of the original tree, and the name of its replacement in the selected part.
struct Replaced {
  const Value* original;
  std::string name;
};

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

/// Makes a tree of its own from `part`, whose links still lead into the original tree. Each
/// container then stands where it is first reached, and is a link everywhere else.
Value relink(const Value& part, const LinkTargets& targets,
             std::span<const Replaced> replaced = {}) {
  return targets.empty() ? part : Relinker(targets, replaced).place(part, "", 0);
}

std::string nearest_node(const Value& tree, std::string_view mistyped) {
  NameSuggester nearest(mistyped);
  walk(tree, [&](const std::string& name, const Value& /*node*/) { nearest.consider(name); });
  return nearest.suggestion();
}

const Value& find_root(const Value& tree, const LinkTargets& targets, std::string_view root) {
  const Value* node = &tree;
  for (std::string_view rest = root; !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find('/'));
    rest.remove_prefix(std::min(rest.size(), part.size() + 1));
    node = find_child(*node, part);
    if (node == nullptr) {
      fail(ErrorCode::NotFound, "nothing is named {}{}", quote(root), nearest_node(tree, root));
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
      // Follow only the links that list_tensors() follows, so that both give the same names.
      if (through_link || relative_name(child_name(selection_.root, name), link->target)) {
        return std::nullopt;
      }
      return apply(targets_.resolve(node), name, true);
    }
    return keep_children(
        node, name,
        [&](const Value& child, const std::string& its_name) {
          return apply(child, its_name, through_link);
        },
        selection_.gap);
  }

 private:
  bool matches(const std::string& name) const {
    return matches_any(selection_.include, child_name(selection_.root, name)) ||
           matches_any(selection_.include, name);
  }

  const Selection& selection_;
  const LinkTargets& targets_;
};

}  // namespace

Value select(const Value& tree, const LinkTargets& targets, const Selection& selection,
             std::string_view name) {
  const Value& root = find_root(tree, targets, relative_name(selection.root, name).value());
  if (selection.include.empty()) {
    return relink(root, targets);
  }
  const auto kept = Filter(selection, targets).apply(root, "", false);
  if (!kept) {
    fail(ErrorCode::NotFound, "no name matches {}{}",
         quote(fmt::format("{}", fmt::join(selection.include, "' or '"))),
         nearest_node(tree, selection.include.front()));
  }
  return relink(*kept, targets);
}

namespace {

class Dropper {
 public:
  Dropper(const Value& tree, std::span<const std::string> globs)
      : tree_(tree), targets_(tree), globs_(globs) {}

  std::optional<Value> run() {
    const Value rest = apply(tree_, "", false).value_or(Dict());
    return dropped_ == 0 ? std::nullopt : std::optional(relink(rest, targets_, replaced_));
  }

 private:
  std::optional<Value> apply(const Value& node, const std::string& name, bool through_link) {
    if (!name.empty() && matches_any(globs_, name)) {
      ++dropped_;
      return std::nullopt;
    }
    const std::uint64_t before = dropped_;
    auto rest = node.is<Link>() ? apply_to_link(node, name, through_link)
                                : apply_to_children(node, name, through_link);
    if (dropped_ == before) {
      return node;
    }
    // A cycle must lead back to the filtered container, or it would bring back the whole original.
    if (rest && cycles_.contains(name)) {
      replaced_.push_back({&node, name});
    }
    return rest;
  }

  /// Follows only the links that list_tensors() follows, so that both give the same names.
  std::optional<Value> apply_to_link(const Value& node, const std::string& name,
                                     bool through_link) {
    const std::string& target = node.get_if<Link>()->target;
    if (relative_name(name, target)) {
      cycles_.insert(target);
      return node;
    }
    return through_link ? node : apply(targets_.resolve(node), name, true);
  }

  std::optional<Value> apply_to_children(const Value& node, const std::string& name,
                                         bool through_link) {
    const bool is_list = items_of(untagged(node)) != nullptr;
    auto rest = keep_children(node, name, [&](const Value& child, const std::string& its_name) {
      // A None in a list may be a dropped item, and must not match again on the next pass.
      return is_list && child.is<None>() ? std::nullopt : apply(child, its_name, through_link);
    });
    // Other tags are dropped, since a partial value might not load. A state_dict needs its tag.
    const auto* tagged = node.get_if<Tagged>();
    if (rest && tagged != nullptr && tagged->tag == "python.OrderedDict") {
      return Tagged{tagged->tag, std::move(*rest), tagged->extra};
    }
    return rest;
  }

  const Value& tree_;
  LinkTargets targets_;
  std::span<const std::string> globs_;
  std::uint64_t dropped_ = 0;
  std::set<std::string> cycles_;
  std::vector<Replaced> replaced_;
};

}  // namespace

std::optional<Value> without_matches(const Value& tree, std::span<const std::string> globs) {
  // A container that takes the place of a link has new names below it, which may match too.
  std::optional<Value> kept;
  while (auto rest = Dropper(kept ? *kept : tree, globs).run()) {
    kept = std::move(rest);
  }
  return kept;
}

}  // namespace ckptdb::engine
