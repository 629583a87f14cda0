#include "edit/edited_tree.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/tree.hpp"

namespace ckptdb::engine {
namespace {

/// The first part of a name, and what follows it.
std::pair<std::string_view, std::string_view> split_first(std::string_view name) {
  const std::size_t slash = name.find('/');
  const bool has_more = slash != std::string_view::npos && slash + 1 < name.size();
  return has_more ? std::pair(name.substr(0, slash), name.substr(slash + 1))
                  : std::pair(name, std::string_view());
}

/// `content` under the tags of `model`.
Value tagged_as(const Value& model, Value content) {
  const auto* tagged = model.get_if<Tagged>();
  return tagged == nullptr
             ? std::move(content)
             : Tagged{tagged->tag, tagged_as(tagged->content, std::move(content)), tagged->extra};
}

/// `value` inside a new dict for each part of `name`.
Value nested(std::string_view name, const Value& value) {
  const auto [part, rest] = split_first(name);
  return name.empty() ? value : Dict{{key_named(part, true), nested(rest, value)}};
}

}  // namespace

EditedTree::EditedTree(Value root)
    : root_{std::move(root)}, has_links_(!LinkTargets(root_.value).empty()) {}

void EditedTree::Node::open() {
  if (std::exchange(is_open, true)) {
    return;
  }
  const auto add = [&](const Value& key, const std::string& part, const Value& child) {
    keys.emplace_back(key, part);
    children.emplace(part, Node{child});
  };
  if (const auto* dict = untagged(value).get_if<Dict>()) {
    const std::vector<std::string> parts = key_names(*dict);
    for (std::size_t at = 0; at < parts.size(); ++at) {
      add((*dict)[at].first, parts[at], (*dict)[at].second);
    }
  } else if (const List* items = items_of(untagged(value))) {
    for (const Value& item : *items) {
      add(None(), std::to_string(keys.size()), item);
    }
  }
}

Value EditedTree::Node::build() const {
  const Value& content = untagged(value);
  if (is_open && content.is<Dict>()) {
    Dict entries;
    for (const auto& [key, part] : keys) {
      entries.emplace_back(key, children.at(part).build());
    }
    return tagged_as(value, std::move(entries));
  }
  if (is_open && items_of(content) != nullptr) {
    List items;
    for (const auto& key : keys) {
      items.push_back(children.at(key.second).build());
    }
    return tagged_as(value,
                     content.is<Tuple>() ? Value(Tuple{std::move(items)}) : std::move(items));
  }
  return value;
}

EditedTree::Place EditedTree::descend(std::string_view name) {
  Place place{&root_, "", name};
  while (!place.rest.empty()) {
    place = through_link(std::move(place));
    place.node->open();
    const auto [part, rest] = split_first(place.rest);
    const auto child = place.node->children.find(part);
    if (child == place.node->children.end()) {
      break;
    }
    place = {&child->second, child_name(place.name, part), rest};
  }
  return place;
}

EditedTree::Place EditedTree::through_link(Place place) {
  const auto* link = place.node->value.get_if<Link>();
  return link == nullptr ? std::move(place)
                         : Place{descend(link->target).node, link->target, place.rest};
}

Value* EditedTree::find_tensor(std::string_view name) {
  const Place place = descend(name);
  Value& value = through_link(place).node->value;
  return place.rest.empty() && is_tensor(untagged(value)) ? &value : nullptr;
}

bool EditedTree::contains(std::string_view name) { return descend(name).rest.empty(); }

void EditedTree::set(std::string_view name, const Value& value) {
  check_name_length(name);
  check_depth(static_cast<std::uint64_t>(std::ranges::count(name, '/')));
  const Place place = descend(name);
  const std::string own_name = child_name(place.name, place.rest);
  bool adds_links = false;
  const Value placed = replace_leaves(value, [&](const Value& leaf) -> Value {
    const auto* link = leaf.get_if<Link>();
    adds_links = adds_links || link != nullptr;
    return link != nullptr ? Value(Link{child_name(own_name, link->target)}) : leaf;
  });
  Node& node = *place.node;
  if (place.rest.empty()) {
    check_no_link_into(own_name, own_name);
    node = {placed};
  } else {
    const auto [part, rest] = split_first(place.rest);
    const Value& container = untagged(node.value);
    const bool extends_list = container.is<List>() && part == std::to_string(node.keys.size());
    if (!extends_list && !container.is<Dict>()) {
      fail(ErrorCode::InvalidArgument, "cannot add {}, because {} is not a dict", quote(name),
           quote_node(place.name));
    }
    // As in an optimizer's state, whose keys number its parameters.
    const bool is_numbered = node.keys.empty() || node.keys.back().first.is<std::int64_t>();
    const Value key = key_named(part, is_numbered);
    node.children.emplace(part, Node{nested(rest, placed)});
    node.keys.emplace_back(key, part);
  }
  has_links_ = has_links_ || adds_links;
}

void EditedTree::erase(std::string_view name) {
  if (name.empty() || !contains(name)) {
    fail(ErrorCode::NotFound, "the edit has nothing named {}", quote(name));
  }
  const std::size_t start = name.rfind('/') + 1;
  const std::string_view part = name.substr(start);
  const Place place = through_link(descend(name.substr(0, std::max<std::size_t>(start, 1) - 1)));
  Node& parent = *place.node;
  const std::string own_name = child_name(place.name, part);
  const bool renumbers = !untagged(parent.value).is<Dict>() && parent.keys.back().second != part;
  check_no_link_into(own_name, renumbers ? place.name : own_name);
  std::erase_if(parent.keys, [&](const auto& key) { return key.second == part; });
  parent.children.erase(parent.children.find(part));
  if (renumbers) {
    parent = {parent.build()};
  }
}

void EditedTree::check_no_link_into(const std::string& removed, const std::string& moved) const {
  if (!has_links_) {
    return;
  }
  walk(build(), [&](const std::string& name, const Value& node) {
    const auto* link = node.get_if<Link>();
    if (link != nullptr && !relative_name(name, removed) && relative_name(link->target, moved) &&
        (link->target != moved || moved == removed)) {
      fail(ErrorCode::InvalidArgument, "{} is the same object as {}; remove or replace it first",
           quote(name), quote_node(link->target));
    }
  });
}

}  // namespace ckptdb::engine
