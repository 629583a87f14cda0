#include "torch/modules.hpp"

#include <algorithm>
#include <set>

#include "common/nodes.hpp"
#include "pickle/numpy.hpp"

namespace ckptdb::formats::torch {
namespace {

using pickle::Kind;
using pickle::NamedObjects;
using pickle::Object;

constexpr std::string_view kNonPersistentNames = "_non_persistent_buffers_set";

/// The attributes of PyTorch's own layers only repeat the arguments of their constructors.
bool is_programs_own(const ModuleParts& module, const std::string& name, const Object& attribute) {
  return module.type_name.find("torch.nn.modules.") == std::string::npos && name != "training" &&
         name.find("_hook") == std::string::npos && !attribute.is_none();
}

/// Protocols 2 and 3 spell a set as a call.
std::set<std::string> names_in_set(const pickle::Pickle& pickle, const Object* set) {
  std::set<std::string> names;
  if (set != nullptr) {
    for (const Object* name : (set->is_call_of("builtins.set") ? set->argument(0) : *set).items) {
      names.insert(pickle.text_of(*name));
    }
  }
  return names;
}

}  // namespace

std::optional<ModuleParts> parts_of_pickled(const pickle::Pickle& pickle, const Object& given) {
  // torch.compile wraps a module, and torch.fx passes a module's attributes to a function.
  const bool is_wrapper = given.is_call_of("torch._dynamo.eval_frame.OptimizedModule") &&
                          !given.arguments->items.empty();
  const Object& object = is_wrapper ? given.argument(0) : given;
  const bool is_graph = object.is_call_of("torch.fx.graph_module.reduce_graph_module");
  const Object* state = is_graph ? &object.argument(0) : object.state;
  if (object.kind != Kind::Call || state == nullptr || state->kind != Kind::Dict) {
    return std::nullopt;
  }
  const auto members = [&](std::string_view name) {
    const Object* dict = pickle.find(*state, name);
    return dict != nullptr ? named_in(pickle, *dict) : std::nullopt;
  };
  const auto children = members("_modules");
  const auto parameters = children ? members("_parameters") : std::nullopt;
  const auto buffers = parameters ? members("_buffers") : std::nullopt;
  auto attributes = buffers ? named_in(pickle, *state) : std::nullopt;
  if (!attributes) {
    return std::nullopt;
  }
  ModuleParts parts{.entries = *parameters, .children = *children, .type_name = object.name()};
  const auto unsaved = names_in_set(pickle, pickle.find(*state, kNonPersistentNames));
  for (const auto& buffer : *buffers) {
    (unsaved.contains(buffer.first) ? parts.others : parts.entries).push_back(buffer);
  }
  std::erase_if(*attributes, [](const auto& attribute) {
    return attribute.first == "_modules" || attribute.first == "_parameters" ||
           attribute.first == "_buffers" || attribute.first == kNonPersistentNames;
  });
  parts.others.insert(parts.others.end(), attributes->begin(), attributes->end());
  return parts;
}

std::optional<Value> StateDictMaker::make(const Object& object, const pickle::Place& place) {
  const auto module = find_parts_(object);
  if (!module) {
    return std::nullopt;
  }
  visited_.insert(&object);
  Walk walk;
  add_module(*module, "", walk);
  for (const auto& [path, attribute, is_own] : walk.others) {
    if (has_new_tensor(*attribute) || is_own) {
      set_aside_.emplace_back(place.name + "." + path, attribute);
    }
  }
  Dict entries;
  for (const auto& [key, entry] : walk.entries) {
    const pickle::Place below = place.child("").child(part_of_key(key));
    entries.emplace_back(key, tensors_.detached(values_.make(*entry, below)));
  }
  return Tagged{std::string(kOrderedDictTag), std::move(entries)};
}

void StateDictMaker::add_module(const ModuleParts& module, const std::string& prefix, Walk& walk) {
  // A module may be its own child, or be reached by ever more paths.
  if (static_cast<std::uint64_t>(std::ranges::count(prefix, '.')) > limits::kTreeDepth) {
    unsupported("its modules are nested too deeply, at {}", quote(prefix));
  }
  const auto path_of = [&](const std::string& name) {
    constexpr std::uint64_t kBytesForName = 32;
    values_.charge_bytes(kBytesForName + prefix.size() + name.size());
    return prefix + name;
  };
  for (const auto& [name, entry] : module.entries) {
    visited_.insert(entry);
    if (std::string path = path_of(name); !entry->is_none()) {
      walk.entries.emplace_back(std::move(path), entry);
    }
  }
  for (const auto& [name, attribute] : module.others) {
    walk.others.push_back({path_of(name), attribute, is_programs_own(module, name, *attribute)});
  }
  for (const auto& [name, child] : module.children) {
    if (const auto parts = find_parts_(*child)) {
      visited_.insert(child);
      add_module(*parts, path_of(name) + ".", walk);
    } else {
      walk.others.push_back({path_of(name), child, false});
    }
  }
}

/// Whether it leads to a tensor or a module that has no place in the state yet.
bool StateDictMaker::has_new_tensor(const Object& attribute) {
  for (std::vector<const Object*> unvisited{&attribute}; !unvisited.empty();) {
    const Object* object = unvisited.back();
    unvisited.pop_back();
    if (object == nullptr || !visited_.insert(object).second) {
      continue;
    }
    if (object->kind == Kind::Persistent || pickle::makes_array(*object) || find_parts_(*object)) {
      return true;
    }
    unvisited.insert(unvisited.end(), object->items.begin(), object->items.end());
    unvisited.insert(unvisited.end(), {object->arguments, object->state, object->appended});
  }
  return false;
}

Dict StateDictMaker::make_attributes(const pickle::Place& place) {
  Dict attributes;
  // An attribute may hold modules, which set aside more.
  while (attributes.size() < set_aside_.size()) {
    const auto [key, attribute] = set_aside_[attributes.size()];
    Value value = values_.make(*attribute, place.child(part_of_key(key)));
    attributes.emplace_back(key, std::move(value));
  }
  return attributes;
}

}  // namespace ckptdb::formats::torch
