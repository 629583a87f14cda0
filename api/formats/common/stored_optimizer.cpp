#include "common/stored_optimizer.hpp"

namespace ckptdb::formats {

const Value* StoredOptimizer::Record::find(std::string_view key) const {
  const Value* value = entry_in(entries, key);
  return value != nullptr && !value->is<None>() ? value : nullptr;
}

double StoredOptimizer::Record::number(std::string_view key,
                                       std::optional<std::size_t> item) const {
  const Value* value = find(key);
  if (value != nullptr && item) {
    const List* items = sequence_in(*value);
    value = items != nullptr && *item < items->size() ? &(*items)[*item] : nullptr;
  }
  const auto found = value != nullptr ? number_of(*snapshot, *value) : std::nullopt;
  if (!found) {
    unsupported("{} is missing, or is not the number that this format needs",
                quote(child_name(name, key)));
  }
  return *found;
}

const TensorInfo& StoredOptimizer::Record::tensor(std::string_view key) const {
  const Value* value = find(key);
  if (value == nullptr || !value->is<TensorInfo>()) {
    unsupported("{} is missing, or is not the tensor that this format needs",
                quote(child_name(name, key)));
  }
  return *value->get_if<TensorInfo>();
}

bool StoredOptimizer::is_one(const Value& tree) {
  return entry_in(tree, "param_groups") != nullptr;
}

StoredOptimizer::StoredOptimizer(const ExportView& snapshot, const Value& tree,
                                 const std::string& root) {
  const Value plain = without_links(tree);
  const Value* name = entry_in(plain, "class");
  if (name == nullptr || !name->is<std::string>() || !is_one(plain)) {
    unsupported(
        "{} does not say what optimizer it is; a Checkpointer adds its name as 'class', and the "
        "root 'model' leaves it out",
        quote(root));
  }
  class_name = *name->get_if<std::string>();
  const auto children_of = [](const Value& dict, std::string_view key) {
    const Value* entry = entry_in(dict, key);
    return entry != nullptr ? children_in(*entry) : std::vector<Child>();
  };
  std::map<std::string, Record> states;
  for (const Child& state : children_of(plain, "state")) {
    states.emplace(state.key, Record{&snapshot, child_name(child_name(root, "state"), state.part),
                                     *state.value});
  }
  for (const Child& group : children_of(plain, "param_groups")) {
    for (const Child& listed : children_of(*group.value, "params")) {
      const std::string key = children_in(Dict{{*listed.value, None()}})[0].key;
      parameters.push_back(
          {key, groups.size(), states.contains(key) ? states.at(key) : Record{&snapshot, key, {}}});
    }
    groups.push_back(
        {&snapshot, child_name(child_name(root, "param_groups"), group.part), *group.value});
  }
}

}  // namespace ckptdb::formats
