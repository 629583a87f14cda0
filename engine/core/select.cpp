#include "core/select.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/nearest.hpp"
#include "core/relink.hpp"
#include "core/tree.hpp"

namespace ckptdb::engine {
namespace {

std::string nearest_node(const Value& tree, std::string_view mistyped) {
  Nearest nearest(mistyped);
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
      // The same paths have names here as in list_tensors().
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

Value select(const Value& tree, const Selection& selection) {
  const LinkTargets targets(tree);
  const Value& root = find_root(tree, targets, selection.root);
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

}  // namespace ckptdb::engine
