#include "core/tree.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "ckptdb/internal/check_state.hpp"
#include "ckptdb/limits.hpp"
#include "core/fail.hpp"
#include "core/flat_map.hpp"
#include "core/names.hpp"
#include "core/shape.hpp"

namespace ckptdb::engine {
namespace {

void walk_from(const Value& node, const std::string& name, std::uint64_t depth,
               const NodeVisitor& visit);

void walk_dict(const Dict& dict, const std::string& name, std::uint64_t depth,
               const NodeVisitor& visit) {
  const auto parts =
      with_context([&] { return quote_node(name); }, [&] { return key_names(dict); });
  FlatMap<std::string_view, bool> seen(dict.size());
  for (std::size_t at = 0; at < dict.size(); ++at) {
    if (!seen.try_emplace(parts[at], true).second) {
      fail(ErrorCode::InvalidArgument, "{} has the key {} twice", quote_node(name),
           quote(parts[at]));
    }
    if (!is_scalar(dict[at].second)) {
      walk_from(dict[at].second, child_name(name, parts[at]), depth + 1, visit);
    }
  }
}

void walk_from(const Value& node, const std::string& name, std::uint64_t depth,
               const NodeVisitor& visit) {
  if (is_scalar(node)) {
    return;
  }
  check_depth(depth);
  check_name_length(name);
  visit(name, node);
  if (const auto* tagged = node.get_if<Tagged>()) {
    if (tagged->content.is<Link>()) {
      fail(ErrorCode::InvalidArgument, "{} is a link with a tag", quote_node(name));
    }
    walk_from(tagged->content, name, depth + 1, visit);
  } else if (const auto* dict = node.get_if<Dict>()) {
    walk_dict(*dict, name, depth, visit);
  } else if (const List* items = items_of(node)) {
    for (std::size_t at = 0; at < items->size(); ++at) {
      if (!is_scalar((*items)[at])) {
        walk_from((*items)[at], child_name(name, std::to_string(at)), depth + 1, visit);
      }
    }
  }
}

/// Collects tensors, and ties each to the first tensor that views the same memory in the same way.
class TensorList {
 public:
  void add(std::string name, const Tensor& tensor) {
    check_name_length(name);
    check_tensor_count(tensors_.size() + 1);
    const std::size_t holder =
        with_context([&] { return "tensor " + quote(name); }, [&] { return holder_of(tensor); });
    tensors_.push_back({std::move(name), &tensor, holder});
  }

  std::vector<NamedTensor> take() { return std::move(tensors_); }

 private:
  /// A tensor's items. One that has no memory, or no items, is the same only as itself.
  struct View {
    const Tensor* tensor;
    const std::byte* data;
    std::size_t hash;

    bool operator==(const View& other) const {
      return tensor == other.tensor ||
             (data != nullptr && data == other.data && form_of(*tensor) == form_of(*other.tensor));
    }

    struct Hasher {
      std::size_t operator()(const View& view) const { return view.hash; }
    };
  };

  /// Refuses memory that does not fit the tensor.
  static Strides canonical_strides(const Tensor& tensor) {
    Strides strides = strides_of(tensor, std::get<Memory>(tensor.data));
    for (std::size_t dim = 0; dim < strides.size(); ++dim) {
      // Frameworks report any stride at all for a dimension of length one.
      strides[dim] = tensor.shape[dim] == 1 ? 0 : strides[dim];
    }
    return strides;
  }

  static std::tuple<DType, bool, Shape, Strides> form_of(const Tensor& tensor) {
    return {tensor.dtype, std::get<Memory>(tensor.data).big_endian, tensor.shape,
            canonical_strides(tensor)};
  }

  static View view_of(const Tensor& tensor) {
    const auto* memory = std::get_if<Memory>(&tensor.data);
    if (byte_size(tensor.dtype, tensor.shape) == 0 || memory == nullptr) {
      return {&tensor, nullptr, std::hash<const void*>()(&tensor)};
    }
    constexpr std::size_t kPrime = 0x100000001b3;
    const Strides strides = canonical_strides(tensor);
    std::size_t hash = std::hash<const void*>()(memory->data);
    for (std::size_t dim = 0; dim < strides.size(); ++dim) {
      hash = (hash * kPrime + tensor.shape[dim]) * kPrime + static_cast<std::size_t>(strides[dim]);
    }
    return {&tensor, memory->data, hash};
  }

  std::size_t holder_of(const Tensor& tensor) {
    return holders_.try_emplace(view_of(tensor), tensors_.size()).first;
  }

  std::vector<NamedTensor> tensors_;
  FlatMap<View, std::size_t, View::Hasher> holders_;
};

/// Adds the target of each link below `node`. Makes no names, and so is far quicker than walk().
void find_links(const Value& node, std::uint64_t depth,
                std::unordered_map<std::string, const Value*>& targets) {
  const auto look_in = [&](const Value& child) {
    check_depth(depth);
    find_links(child, depth + 1, targets);
  };
  if (const auto* link = node.get_if<Link>()) {
    targets.emplace(link->target, nullptr);
  } else if (const auto* tagged = node.get_if<Tagged>()) {
    look_in(tagged->content);
  } else if (const auto* dict = node.get_if<Dict>()) {
    std::ranges::for_each(*dict, look_in, &Dict::value_type::second);
  } else if (const List* items = items_of(node)) {
    std::ranges::for_each(*items, look_in);
  }
}

}  // namespace

const Value& untagged(const Value& node) {
  const Value* content = &node;
  while (const auto* tagged = content->get_if<Tagged>()) {
    content = &tagged->content;
  }
  return *content;
}

const List* items_of(const Value& node) {
  const auto* tuple = node.get_if<Tuple>();
  return tuple != nullptr ? &tuple->items : node.get_if<List>();
}

bool is_tensor(const Value& node) { return node.is<Tensor>() || node.is<TensorInfo>(); }

bool is_scalar(const Value& node) {
  return items_of(node) == nullptr && !node.is<Dict>() && !is_tensor(node) && !node.is<Tagged>() &&
         !node.is<Link>();
}

const Value* find_child(const Value& node, std::string_view part) {
  const Value& content = untagged(node);
  if (const auto* dict = content.get_if<Dict>()) {
    const auto parts = key_names(*dict);
    const auto at = static_cast<std::size_t>(std::ranges::find(parts, part) - parts.begin());
    return at < parts.size() ? &(*dict)[at].second : nullptr;
  }
  if (const List* items = items_of(content)) {
    for (std::size_t at = 0; at < items->size(); ++at) {
      if (std::to_string(at) == part) {
        return &(*items)[at];
      }
    }
  }
  return nullptr;
}

void check_depth(std::uint64_t depth) {
  if (depth > limits::kTreeDepth) {
    fail(ErrorCode::InvalidArgument, "the state is nested past the limit of {} levels",
         limits::kTreeDepth);
  }
}

void check_tensor_count(std::uint64_t count) {
  if (count > limits::kTensors) {
    fail(ErrorCode::InvalidArgument, "a snapshot may hold {} tensors", limits::kTensors);
  }
}

Value replace_leaves(const Value& root, const std::function<Value(const Value&)>& replace) {
  if (const auto* tagged = root.get_if<Tagged>()) {
    return Tagged{tagged->tag, replace_leaves(tagged->content, replace), tagged->extra};
  }
  if (const auto* dict = root.get_if<Dict>()) {
    Dict entries;
    for (const auto& [key, value] : *dict) {
      entries.emplace_back(key, replace_leaves(value, replace));
    }
    return entries;
  }
  if (const List* given = items_of(root)) {
    List items;
    for (const Value& item : *given) {
      items.push_back(replace_leaves(item, replace));
    }
    return root.is<Tuple>() ? Value(Tuple{std::move(items)}) : std::move(items);
  }
  return replace(root);
}

std::optional<Value> keep_children(const Value& node, const std::string& name,
                                   const KeepChild& keep, const Value& gap) {
  const Value& content = untagged(node);
  if (const auto* dict = content.get_if<Dict>()) {
    const auto parts = key_names(*dict);
    Dict kept;
    for (std::size_t at = 0; at < dict->size(); ++at) {
      if (auto child = keep((*dict)[at].second, child_name(name, parts[at]))) {
        kept.emplace_back((*dict)[at].first, std::move(*child));
      }
    }
    return kept.empty() ? std::nullopt : std::optional<Value>(std::move(kept));
  }
  const List* items = items_of(content);
  List kept(items != nullptr ? items->size() : 0, gap);
  bool any = false;
  for (std::size_t at = 0; at < kept.size(); ++at) {
    if (auto child = keep((*items)[at], child_name(name, std::to_string(at)))) {
      kept[at] = std::move(*child);
      any = true;
    }
  }
  if (!any) {
    return std::nullopt;
  }
  return content.is<Tuple>() ? Value(Tuple{std::move(kept)}) : Value(std::move(kept));
}

void check_tree(const Value& root) {
  if (LinkTargets(root).empty()) {  // Finding the targets of links walks the tree anyway.
    walk(root, [](const std::string& /*name*/, const Value& /*node*/) {});
  }
}

void walk(const Value& root, const NodeVisitor& visit) { walk_from(root, "", 0, visit); }

LinkTargets::LinkTargets(const Value& root) {
  find_links(root, 0, targets_);
  if (targets_.empty()) {
    return;
  }
  walk(root, [&](const std::string& name, const Value& node) {
    const auto wanted = targets_.find(name);
    if (wanted != targets_.end() && wanted->second == nullptr && !node.is<Link>()) {
      wanted->second = &node;
    }
  });
  for (const auto& [name, target] : targets_) {
    if (target == nullptr) {
      fail(ErrorCode::InvalidArgument, "a link leads to {}, which is no container or tensor",
           quote(name));
    }
  }
}

const Value& LinkTargets::resolve(const Value& node) const {
  const auto* link = node.get_if<Link>();
  return link == nullptr ? node : *targets_.at(link->target);
}

void for_each_tensor(const Value& root, const NodeVisitor& visit) {
  const LinkTargets targets(root);
  const auto visit_if_tensor = [&](const std::string& name, const Value& node) {
    if (const Value& target = targets.resolve(node); is_tensor(target)) {
      visit(name, target);
    }
  };
  walk(root, [&](const std::string& name, const Value& node) {
    const auto* link = node.get_if<Link>();
    if (link == nullptr) {
      visit_if_tensor(name, node);
    } else if (!relative_name(name, link->target)) {
      walk(targets.resolve(node), [&](const std::string& below, const Value& inner) {
        visit_if_tensor(child_name(name, below), inner);
      });
    }
  });
}

std::vector<NamedTensor> list_tensors(const Value& root) {
  TensorList list;
  for_each_tensor(root, [&](const std::string& name, const Value& node) {
    if (node.is<TensorInfo>()) {
      fail(ErrorCode::InvalidArgument, "{} is a TensorInfo, which has no data", quote_node(name));
    }
    list.add(name, *node.get_if<Tensor>());
  });
  return list.take();
}

}  // namespace ckptdb::engine

void ckptdb::check_state(const Value& state) { (void)engine::list_tensors(state); }
