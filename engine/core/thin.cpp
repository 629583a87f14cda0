#include "core/thin.hpp"

#include <set>
#include <vector>

#include "core/names.hpp"
#include "core/relink.hpp"

namespace ckptdb::engine {
namespace {

class Thinner {
 public:
  Thinner(const Value& tree, std::span<const std::string> globs)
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
    // A cycle must lead back to what is left, or it would bring all of the original along.
    if (rest && cycles_.contains(name)) {
      replaced_.push_back({&node, name});
    }
    return rest;
  }

  /// The same paths have names here as in list_tensors().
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
      // A gap must not match again when the same globs come back.
      return is_list && child.is<None>() ? std::nullopt : apply(child, its_name, through_link);
    });
    // A part of any other tagged value might not load. A state_dict needs its tag's detail.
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

std::optional<Value> thin(const Value& tree, std::span<const std::string> globs) {
  // A container that takes the place of a link has new names below it, which may match too.
  std::optional<Value> thinned;
  while (auto rest = Thinner(thinned ? *thinned : tree, globs).run()) {
    thinned = std::move(rest);
  }
  return thinned;
}

}  // namespace ckptdb::engine
