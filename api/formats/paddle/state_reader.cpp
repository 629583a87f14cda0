#include <algorithm>
#include <array>

#include "common/nodes.hpp"
#include "paddle/state.hpp"
#include "pickle/numpy.hpp"
#include "pickle/values.hpp"

namespace ckptdb::formats::paddle {
namespace {

using pickle::Object;

constexpr const char* kSplitTable = "UnpackBigParamInfor@@";

/// Paddle wraps a tensor in a call of tuple or eval. The patterns are matched; nothing is called.
std::optional<Value> tensor_in(const pickle::Pickle& pickle, const Object& object) {
  const Object* array = &object;
  Properties attributes;
  if (object.is_call_of("builtins.tuple")) {
    attributes.emplace(kVariableName, pickle.text_of(object.argument(0).at(0)));
    array = &object.argument(0).at(1);
  } else if (object.is_call_of("builtins.eval")) {
    array = pickle.text_of(object.argument(0)) == "data" ? pickle.find(object.argument(1), "data")
                                                         : nullptr;
  }
  auto tensor = array != nullptr ? pickle::numpy_array(pickle, *array) : std::nullopt;
  if (tensor) {
    // NumPy has no bfloat16, and Paddle no uint16.
    tensor->dtype = tensor->dtype == DType::UInt16 ? DType::BFloat16 : tensor->dtype;
    tensor->attributes.merge(attributes);
  }
  return tensor ? std::optional<Value>(std::move(*tensor)) : std::nullopt;
}

/// Protocols 2 and 3 get a large array in flat pieces.
Tensor join_pieces(const std::string& key, const Value& note,
                   std::map<std::string, Value>& entries) {
  const Value* names = entry_in(note, "slices");
  const Value* lengths = entry_in(note, "OriginShape");
  Tensor whole{.kind = std::string(kNumpyKind)};
  for (const Child& length : lengths != nullptr ? children_in(*lengths) : std::vector<Child>()) {
    const auto* number = length.value->get_if<std::int64_t>();
    whole.shape.push_back(number != nullptr ? static_cast<std::uint64_t>(*number) : UINT64_MAX);
  }
  std::vector<Blob> pieces;
  for (const Child& name : names != nullptr ? children_in(*names) : std::vector<Child>()) {
    const auto piece =
        entries.extract(name.value->is<std::string>() ? *name.value->get_if<std::string>() : "");
    const auto* tensor = piece ? piece.mapped().get_if<Tensor>() : nullptr;
    if (tensor == nullptr || (!pieces.empty() && tensor->dtype != whole.dtype)) {
      malformed("a piece of {} is missing", quote(key));
    }
    whole.dtype = tensor->dtype;
    pieces.push_back(Blob::of_tensor(*tensor));
  }
  const Blob data = Blob::joined(pieces);
  if (data.size != byte_size(whole.dtype, whole.shape)) {
    malformed("the pieces of {} do not make up its shape", quote(key));
  }
  whole.data = data.read;
  return whole;
}

/// Without its two tables: each tensor whole, and with the name of its variable.
Dict without_tables(const Value& dict) {
  std::vector<std::string> order;
  std::map<std::string, Value> entries;
  for (const Child& child : children_in(dict)) {
    entries[order.emplace_back(child.key)] = *child.value;
  }
  const Value splits = entries[kSplitTable];
  for (const Child& split : children_in(splits)) {
    Tensor whole = join_pieces(split.key, *split.value, entries);
    entries[order.emplace_back(split.key)] = std::move(whole);
  }
  const Value names = entries[kNameTable];
  for (const Child& name : children_in(names)) {
    if (const auto entry = entries.find(name.key);
        entry != entries.end() && entry->second.is<Tensor>() && name.value->is<std::string>()) {
      Tensor tensor = *entry->second.get_if<Tensor>();
      tensor.attributes.emplace(kVariableName, *name.value->get_if<std::string>());
      entry->second = std::move(tensor);
    }
  }
  Dict plain;
  for (const std::string& key : order) {
    if (const auto entry = entries.extract(key); entry && key != kSplitTable && key != kNameTable) {
      plain.emplace_back(key, entry.mapped());
    }
  }
  return plain;
}

/// "linear_0.w_0_moment1_0" is the slot "moment1" of the variable "linear_0.w_0".
std::optional<std::pair<std::string, std::string>> slot_named(const std::string& key) {
  constexpr auto kSlots = std::to_array<std::string_view>(
      {"moment1", "moment2", "moment2_max", "beta1_pow_acc", "beta2_pow_acc", "velocity", "moment",
       "inf_norm", "_avg_squared_grad", "_avg_squared_update", "momentum", "mean_square",
       "mean_grad"});
  for (const std::string_view slot : kSlots) {
    if (const std::string end = fmt::format("_{}_0", slot); key.ends_with(end)) {
      return std::pair(key.substr(0, key.size() - end.size()), std::string(slot));
    }
  }
  return std::nullopt;
}

/// `keys` has the model's key for a variable. What is no slot stays beside the state.
Value optimizer_tree(const Dict& flat, const std::map<std::string, std::string>& keys) {
  std::map<std::string, Dict> slots;
  Dict tree;
  for (const auto& [key, value] : flat) {
    if (const auto slot =
            value.is<Tensor>() ? slot_named(*key.get_if<std::string>()) : std::nullopt) {
      Tensor tensor = *value.get_if<Tensor>();
      tensor.attributes[std::string(kVariableName)] = *key.get_if<std::string>();
      slots[keys.contains(slot->first) ? keys.at(slot->first) : slot->first].emplace_back(
          slot->second, std::move(tensor));
    } else {
      tree.emplace_back(key, value);
    }
  }
  tree.emplace_back("state", Dict(slots.begin(), slots.end()));
  return tree;
}

Checkpoint optimizer_checkpoint(const Dict& flat) {
  const auto with_model = [flat](const Value& model) -> std::optional<Value> {
    std::map<std::string, std::string> keys;
    for (const Child& child : children_in(model)) {
      const auto* tensor = child.value->get_if<Tensor>();
      if (const auto* name = tensor != nullptr
                                 ? property_in<std::string>(tensor->attributes, kVariableName)
                                 : nullptr) {
        keys.emplace(*name, child.key);
      }
    }
    const bool is_its_model = !keys.empty() && std::ranges::all_of(flat, [&](const auto& entry) {
      const auto slot = slot_named(*entry.first.template get_if<std::string>());
      return !slot || keys.contains(slot->first) ||
             slot->first.find("_master_") != std::string::npos;
    });
    if (!is_its_model) {
      return std::nullopt;
    }
    return Dict{{std::string(kModelKey), model},
                {std::string(kOptimizerKey), optimizer_tree(flat, keys)}};
  };
  return {.state = Dict{{std::string(kOptimizerKey), optimizer_tree(flat, {})}},
          .with_model = with_model};
}

}  // namespace

Checkpoint read_state(const Path& file) {
  return about_file(file, "a paddle.save file", [&]() -> Checkpoint {
    Cursor in(Blob::of_file(file));
    const pickle::Pickle pickle(in);
    in.expect_end();
    pickle::ValueMaker values(pickle, in.blob().size, pickle::Instances::Refuse,
                              [&](const Object& object, const pickle::Place& /*place*/) {
                                return tensor_in(pickle, object);
                              });
    const Value content = values.make(pickle.root(), {});
    const bool is_state_dict =
        entry_in(content, kNameTable) != nullptr || extension_of(file) == ".pdopt";
    const auto children = children_in(content);
    const bool is_flat =
        content_of(content).is<Dict>() && std::ranges::all_of(children, [](const Child& child) {
          return child.value->is<Tensor>() || child.key == kSplitTable;
        });
    if (!is_state_dict && !is_flat) {
      return {content.is<Tensor>() ? Dict{{std::string(kLoneTensorKey), content}} : content};
    }
    const Dict flat = without_tables(without_links(content));
    const bool has_slots = std::ranges::any_of(
        children, [](const Child& child) { return slot_named(child.key).has_value(); });
    if (extension_of(file) == ".pdopt" || (has_slots && extension_of(file) != ".pdparams")) {
      return optimizer_checkpoint(flat);
    }
    return {Dict{{std::string(kModelKey), flat}}};
  });
}

}  // namespace ckptdb::formats::paddle
