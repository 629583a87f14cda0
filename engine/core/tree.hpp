#pragma once

// Walking a state tree: its nodes, its links, and its tensors under each of their names. Every walk
// enforces the limits on depth and count, so it ends even on a tree from a damaged file.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ckptdb/value.hpp"

namespace ckptdb::engine {

/// What `node` holds under any tags.
[[nodiscard]] const Value& untagged(const Value& node);

/// The items of a list or tuple, else null.
[[nodiscard]] const List* items_of(const Value& node);

[[nodiscard]] bool is_scalar(const Value& node);
[[nodiscard]] bool is_tensor(const Value& node);

/// The child of `node` whose name ends in `part`, looking through tags, or null.
[[nodiscard]] const Value* find_child(const Value& node, std::string_view part);

/// Throws InvalidArgument if `depth` is past the limit.
void check_depth(std::uint64_t depth);

/// Throws InvalidArgument if a snapshot may not have so many names of tensors.
void check_tensor_count(std::uint64_t count);

/// The same tree, with `replace(node)` for each node but the containers, tags and keys.
[[nodiscard]] Value replace_leaves(const Value& root,
                                   const std::function<Value(const Value&)>& replace);

using KeepChild = std::function<std::optional<Value>(const Value& child, const std::string& name)>;

/// The container `node`, without its tags, holding what `keep` makes of each child. A list keeps
/// its length, with `gap` for dropped items. Nothing if no child is kept, or `node` is a leaf.
[[nodiscard]] std::optional<Value> keep_children(const Value& node, const std::string& name,
                                                 const KeepChild& keep, const Value& gap = {});

using NodeVisitor = std::function<void(const std::string& name, const Value& node)>;

/// Visits every node but the scalars, parents first, and follows no link. A tagged value comes
/// just before its content, under the same name. Throws for a tree that the format cannot hold.
void walk(const Value& root, const NodeVisitor& visit);

/// Throws as walk() and LinkTargets do.
void check_tree(const Value& root);

/// The nodes that a tree's links stand for. The tree must outlive this object.
class LinkTargets {
 public:
  /// Throws InvalidArgument for a link that leads nowhere, or to another link.
  explicit LinkTargets(const Value& root);

  [[nodiscard]] bool empty() const { return targets_.empty(); }

  /// The target of `node` if it is a link, else `node`.
  [[nodiscard]] const Value& resolve(const Value& node) const;

 private:
  std::unordered_map<std::string, const Value*> targets_;
};

/// Visits each tensor under each of its names, in tree order. A tensor has a name for every path to
/// it that passes at most one link to a container and closes no cycle.
void for_each_tensor(const Value& root, const NodeVisitor& visit);

struct NamedTensor {
  std::string name;
  const Tensor* tensor;
  std::size_t holder;  ///< The position of the first tensor of its tie, or its own if untied.
};

/// The caller's tensors as for_each_tensor() finds them, with their ties.
/// Throws for a tree or tensor that the format cannot hold.
[[nodiscard]] std::vector<NamedTensor> list_tensors(const Value& root);

}  // namespace ckptdb::engine
