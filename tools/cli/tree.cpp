#include "tree.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <set>

#include "measure.hpp"
#include "text.hpp"

namespace ckptdb::cli {
namespace {

using Children = std::vector<std::pair<std::string, const Value*>>;

const List* items_in(const Value& node) {
  const auto* tuple = node.get_if<Tuple>();
  return tuple != nullptr ? &tuple->items : node.get_if<List>();
}

/// By their parts of a name, looking through tags.
Children children_of(const Value& node) {
  if (const auto* tagged = node.get_if<Tagged>()) {
    return children_of(tagged->content);
  }
  Children children;
  if (const auto* dict = node.get_if<Dict>()) {
    for (std::string& part : key_names(*dict)) {
      children.emplace_back(std::move(part), &(*dict)[children.size()].second);
    }
  } else if (const List* items = items_in(node)) {
    for (const Value& item : *items) {
      children.emplace_back(std::to_string(children.size()), &item);
    }
  }
  return children;
}

std::string hex_of(std::span<const std::byte> bytes) {
  const std::span codes(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  return fmt::format("{:02x}", fmt::join(codes, ""));
}

/// In two's complement.
std::string hex_of(const BigInt& number) {
  return "0x" + hex_of(Bytes(number.bytes.rbegin(), number.bytes.rend()));
}

/// Nothing for a node that is more than one plain value.
std::optional<std::string> scalar_text(const Value& node) {
  if (node.is<None>()) {
    return "None";
  }
  if (const auto* flag = node.get_if<bool>()) {
    return *flag ? "True" : "False";
  }
  if (const auto* integer = node.get_if<std::int64_t>()) {
    return std::to_string(*integer);
  }
  if (const auto* real = node.get_if<double>()) {
    return fmt::format("{}", *real);
  }
  if (const auto* text = node.get_if<std::string>()) {
    return fmt::format("'{}'", cut_short(*text, 60));
  }
  if (const auto* bytes = node.get_if<Bytes>()) {
    return counted(bytes->size(), "byte");
  }
  const auto* big = node.get_if<BigInt>();
  return big != nullptr ? std::optional(cut_short(hex_of(*big), 60)) : std::nullopt;
}

/// A list that holds only plain values, as "[0.9, 0.999]".
std::optional<std::string> row_text(const Value& node) {
  constexpr std::size_t kMostShown = 8;
  const List* items = items_in(node);
  if (items == nullptr || !std::ranges::all_of(*items, [](const Value& item) {
        return scalar_text(item).has_value();
      })) {
    return std::nullopt;
  }
  std::vector<std::string> shown;
  for (const Value& item : std::span(*items).first(std::min(kMostShown, items->size()))) {
    shown.push_back(*scalar_text(item));
  }
  if (items->size() > kMostShown) {
    shown.push_back(fmt::format("... {} in all", items->size()));
  }
  const std::string joined = fmt::format("{}", fmt::join(shown, ", "));
  return node.is<Tuple>() ? "(" + joined + ")" : "[" + joined + "]";
}

void add_rows(const Value& node, const std::string& part, std::size_t depth,
              const std::string& tags, Table& table) {
  if (const auto* tagged = node.get_if<Tagged>()) {
    add_rows(tagged->content, part, depth, tags + tagged->tag + " ", table);
    return;
  }
  std::optional<std::string> text = scalar_text(node);
  if (const auto* tensor = node.get_if<TensorInfo>()) {
    text = readable_type(*tensor) + ", " + readable_size(size_of(*tensor)) +
           (tensor->tied_to != tensor->name ? ", tied to " + tensor->tied_to : "");
  } else if (const auto* link = node.get_if<Link>()) {
    text = "the same as " + (link->target.empty() ? "the root" : link->target);
  } else if (!text) {
    text = row_text(node);
  }
  const Children children = text ? Children() : children_of(node);
  if (!part.empty() || children.empty()) {
    table.add({std::string(2 * depth, ' ') + part + (children.empty() ? "" : "/"),
               tags + text.value_or(children.empty() ? "{}" : "")});
  }
  for (const auto& [its_part, child] : children) {
    add_rows(*child, its_part, part.empty() ? 0 : depth + 1, "", table);
  }
}

void collect_names(const Value& node, std::set<std::string>& seen,
                   std::vector<std::string>& names) {
  if (const auto* tagged = node.get_if<Tagged>()) {
    collect_names(tagged->content, seen, names);
  } else if (const auto* tensor = node.get_if<TensorInfo>()) {
    if (seen.insert(tensor->name).second) {
      names.push_back(tensor->name);
    }
  } else {
    for (const auto& child : children_of(node)) {
      collect_names(*child.second, seen, names);
    }
  }
}

Json json_of_leaf(const Value& node) {
  if (const auto* flag = node.get_if<bool>()) {
    return *flag;
  }
  if (const auto* integer = node.get_if<std::int64_t>()) {
    return *integer;
  }
  if (const auto* real = node.get_if<double>()) {
    return json_of(*real);
  }
  if (const auto* text = node.get_if<std::string>()) {
    return *text;
  }
  if (const auto* bytes = node.get_if<Bytes>()) {
    return {{"$bytes", hex_of(*bytes)}};
  }
  if (const auto* big = node.get_if<BigInt>()) {
    return {{"$int", hex_of(*big)}};
  }
  if (const auto* link = node.get_if<Link>()) {
    return {{"$link", link->target}};
  }
  const auto* tensor = node.get_if<TensorInfo>();
  return tensor != nullptr ? Json{{"$tensor", json_of(*tensor)}} : Json();
}

}  // namespace

void print_tree(const Value& tree) {
  Table table({{"NAME"}, {"VALUE"}});
  add_rows(tree, "", 0, "", table);
  table.print();
}

Json json_of_tree(const Value& tree) {
  if (const auto* tagged = tree.get_if<Tagged>()) {
    return {{"$tag", tagged->tag}, {"value", json_of_tree(tagged->content)}};
  }
  if (!tree.is<Dict>() && items_in(tree) == nullptr) {
    return json_of_leaf(tree);
  }
  Json::Object members;
  Json::Array items;
  for (const auto& [part, child] : children_of(tree)) {
    (tree.is<Dict>() ? members[part] : items.emplace_back()) = json_of_tree(*child);
  }
  return tree.is<Dict>() ? Json(std::move(members)) : Json(std::move(items));
}

std::vector<std::string> selected_names(const Snapshot& snapshot, const Selection& selection) {
  std::set<std::string> seen;
  std::vector<std::string> names;
  collect_names(snapshot.tree(selection), seen, names);
  return names;
}

}  // namespace ckptdb::cli
