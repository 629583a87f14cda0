#include "from_value.hpp"

#include <map>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "ckptdb/internal/quote.hpp"
#include "gaps.hpp"
#include "threads.hpp"

namespace ckptdb::python {
namespace {

using namespace nb::literals;

const List* items_of(const Value& node) {
  const auto* tuple = node.get_if<Tuple>();
  return tuple != nullptr ? &tuple->items : node.get_if<List>();
}

using Tensors = std::vector<const TensorInfo*>;

void collect(const Value& node, std::unordered_set<const TensorInfo*>& seen, Tensors& tensors) {
  if (const auto* tensor = node.get_if<TensorInfo>()) {
    if (seen.insert(tensor).second) {
      tensors.push_back(tensor);
    }
  } else if (const auto* tagged = node.get_if<Tagged>()) {
    collect(tagged->content, seen, tensors);
  } else if (const auto* dict = node.get_if<Dict>()) {
    for (const auto& entry : *dict) {
      collect(entry.second, seen, tensors);
    }
  } else if (const List* items = items_of(node)) {
    for (const Value& item : *items) {
      collect(item, seen, tensors);
    }
  }
}

Tensors each_tensor_once(const Value& tree) {
  std::unordered_set<const TensorInfo*> seen;
  Tensors tensors;
  collect(tree, seen, tensors);
  return tensors;
}

/// Null if `node` is not a scalar.
nb::object from_scalar(const Value& node) {
  if (const auto* flag = node.get_if<bool>()) {
    return nb::bool_(*flag);
  }
  if (const auto* number = node.get_if<std::int64_t>()) {
    return nb::int_(*number);
  }
  if (const auto* number = node.get_if<BigInt>()) {
    return nb::int_(0).attr("from_bytes")(from_bytes(number->bytes), "little", "signed"_a = true);
  }
  if (const auto* number = node.get_if<double>()) {
    return nb::float_(*number);
  }
  if (const auto* text = node.get_if<std::string>()) {
    return from_text(*text);
  }
  if (const auto* bytes = node.get_if<Bytes>()) {
    return from_bytes(*bytes);
  }
  return node.is<None>() ? nb::none() : nb::object();
}

class Builder {
 public:
  Builder(const nb::dict& tensors, nb::handle decode) : tensors_(tensors), decode_(decode) {}

  nb::object build(const Value& node, const std::string& name, bool is_link_target = true) {
    if (nb::object scalar = from_scalar(node); scalar.is_valid()) {
      return scalar;
    }
    if (const auto* tensor = node.get_if<TensorInfo>()) {
      return tensors_[from_text(tensor->name)];
    }
    if (const auto* link = node.get_if<Link>()) {
      return follow(*link, name);
    }
    const auto remember = [&](const nb::object& object) {
      if (is_link_target) {
        built_.emplace(name, object);
      }
      return object;
    };
    if (const auto* tagged = node.get_if<Tagged>()) {
      const nb::object content = build(tagged->content, name, false);
      return is_gap(node) ? content
                          : remember(call(decode_, from_text(tagged->tag), content,
                                          build_nameless(tagged->extra)));
    }
    // A dict or list is remembered before it is filled, so that it can contain itself.
    if (const auto* entries = node.get_if<Dict>()) {
      return fill(nb::borrow<nb::dict>(remember(nb::dict())), *entries, name);
    }
    if (const auto* items = node.get_if<List>()) {
      return fill(nb::borrow<nb::list>(remember(with_gaps_of(*items, nb::list()))), *items, name);
    }
    return remember(
        with_gaps_of(*items_of(node), nb::tuple(fill(nb::list(), *items_of(node), name))));
  }

 private:
  static bool is_gap(const Value& node) {
    const auto* tagged = node.get_if<Tagged>();
    return tagged != nullptr && tagged->tag == kGapTag;
  }

  static nb::object with_gaps_of(const List& items, const nb::object& container) {
    std::vector<std::size_t> gaps;
    for (std::size_t at = 0; at < items.size(); ++at) {
      if (is_gap(items[at])) {
        gaps.push_back(at);
      }
    }
    if (!gaps.empty()) {
      remember_gaps(container, std::move(gaps));
    }
    return container;
  }

  nb::object build_nameless(const Value& node) {
    return Builder(tensors_, decode_).build(node, "");
  }

  nb::object follow(const Link& link, const std::string& name) {
    const auto target = built_.find(link.target);
    if (target == built_.end()) {
      throw Error(ErrorCode::Unsupported,
                  quote(name) + " closes a cycle, and only a dict or a list can contain itself");
    }
    return target->second;
  }

  nb::object fill(nb::dict dict, const Dict& entries, const std::string& name) {
    const std::vector<std::string> parts = key_names(entries);
    for (std::size_t at = 0; at < entries.size(); ++at) {
      const nb::object key = build_nameless(entries[at].first);
      dict[key] = build(entries[at].second, child_name(name, parts[at]));
    }
    return dict;
  }

  nb::object fill(nb::list list, const List& items, const std::string& name) {
    for (const Value& item : items) {
      list.append(build(item, child_name(name, std::to_string(list.size()))));
    }
    return list;
  }

  const nb::dict& tensors_;
  nb::handle decode_;
  std::unordered_map<std::string, nb::object> built_;
};

}  // namespace

nb::list tensors_in(const Value& tree) {
  nb::list tensors;
  for (const TensorInfo* tensor : each_tensor_once(tree)) {
    tensors.append(from_info(*tensor));
  }
  return tensors;
}

nb::tuple forms_in(const Value& tree) {
  const Tensors tensors = each_tensor_once(tree);
  std::unordered_set<std::string_view> shared;
  for (const TensorInfo* tensor : tensors) {
    if (tensor->tied_to != tensor->name) {
      shared.insert(tensor->tied_to);
    }
  }

  struct Form {
    const Properties* attributes = nullptr;
    nb::list names;
  };
  // Attributes cannot be part of a map's key, so only each key's latest form is compared.
  std::map<std::tuple<const DType&, const Shape&, const std::string&>, Form> latest;
  nb::list forms;
  nb::list tied;
  for (const TensorInfo* tensor : tensors) {
    if (shared.contains(tensor->tied_to)) {
      tied.append(from_info(*tensor));
      continue;
    }
    Form& form = latest[{tensor->dtype, tensor->shape, tensor->kind}];
    if (form.attributes == nullptr || *form.attributes != tensor->attributes) {
      form = {&tensor->attributes, nb::list()};
      forms.append(nb::make_tuple(from_info(*tensor), form.names));
    }
    form.names.append(from_text(tensor->name));
  }
  return nb::make_tuple(forms, tied);
}

nb::list keys_in(const Value& tree) {
  if (const auto* tagged = tree.get_if<Tagged>()) {
    return keys_in(tagged->content);
  }
  nb::list keys;
  if (const auto* entries = tree.get_if<Dict>()) {
    const std::vector<std::string> parts = key_names(*entries);
    for (std::size_t at = 0; at < parts.size(); ++at) {
      const auto* text = (*entries)[at].first.get_if<std::string>();
      keys.append(from_text(text != nullptr ? *text : parts[at]));
    }
  }
  return keys;
}

nb::list children_in(const Value& tree, nb::handle parent) {
  if (const auto* tagged = tree.get_if<Tagged>()) {
    return children_in(tagged->content, parent);
  }
  const auto* entries = tree.get_if<Dict>();
  std::vector<std::string> names =
      entries != nullptr ? key_names(*entries) : std::vector<std::string>();
  const List* items = items_of(tree);
  while (items != nullptr && names.size() < items->size()) {
    names.push_back(std::to_string(names.size()));
  }
  for (std::string& name : names) {
    name = child_name(to_text(parent), name);
  }
  return from_texts(names);
}

nb::object from_value(const Value& tree, const nb::dict& tensors, nb::handle decode) {
  return Builder(tensors, decode).build(tree, "");
}

}  // namespace ckptdb::python
