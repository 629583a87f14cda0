#include <algorithm>
#include <array>
#include <set>

#include "common/flat_tensors.hpp"
#include "common/nodes.hpp"
#include "torchsharp/optimizers.hpp"
#include "torchsharp/tensors.hpp"

namespace ckptdb::formats::torchsharp {
namespace {

bool read_flag(Cursor& in) {
  const auto byte = in.fixed<std::uint8_t>();
  if (byte > 1) {
    malformed("byte {} should be 0 or 1", in.position() - 1);
  }
  return byte == 1;
}

/// Numbers stay numbers, which keeps every bit of them. torch makes tensors of them as it loads.
void read_fields(Cursor& in, std::span<const Field> fields, Dict& into) {
  for (const Field& field : fields) {
    if (field.type == FieldType::OptionalTensor && !read_flag(in)) {
      continue;
    }
    into.emplace_back(std::string(field.key),
                      field.type == FieldType::Real ? Value(in.fixed<double>())
                      : field.type == FieldType::RealPair
                          ? Value(Tuple{{in.fixed<double>(), in.fixed<double>()}})
                      : field.type == FieldType::Flag ? Value(read_flag(in))
                      : field.type == FieldType::Step ? Value(in.fixed<std::int64_t>())
                                                      : Value(read_tensor(in)));
  }
}

bool may_be_trained(const std::string& key, const Tensor& tensor) {
  const bool* requires_grad = property_in<bool>(tensor.attributes, "requires_grad");
  return requires_grad != nullptr
             ? *requires_grad
             : tensor.dtype >= DType::Float16 && tensor.dtype <= DType::Complex128 &&
                   !is_running_statistic(key);
}

bool suits(const Dict& state, const Tensor& parameter) {
  return std::ranges::all_of(state, [&](const auto& slot) {
    const auto* tensor = slot.second.template get_if<Tensor>();
    return tensor == nullptr || tensor->shape == parameter.shape;
  });
}

/// The earliest parameter that each state can have, one after another.
template <typename States, typename Parameters>
std::vector<std::string> match_in_order(States state, States last, Parameters parameter,
                                        Parameters end) {
  std::vector<std::string> names;
  for (; state != last && parameter != end; ++parameter) {
    if (suits(*state, *parameter->value->template get_if<Tensor>())) {
      names.push_back(parameter->key);
      ++state;
    }
  }
  return names;
}

}  // namespace

bool OptimizerFile::starts(std::string_view start) {
  return std::ranges::any_of(optimizer_layouts(), [&](const OptimizerLayout& layout) {
    return start.starts_with(static_cast<char>(layout.name.size())) &&
           start.substr(1).starts_with(layout.name);
  });
}

OptimizerFile::OptimizerFile(Cursor& in) {
  const std::string name = read_string(in);
  const auto layout = std::ranges::find(optimizer_layouts(), name, &OptimizerLayout::name);
  if (layout == optimizer_layouts().end()) {
    unsupported("the optimizer {} is unknown", quote(name));
  }
  class_ = layout->torch_name;
  const std::uint64_t groups = in.varint();
  const std::uint64_t states = in.varint();
  if (groups == 0 || states > limits::kTensors) {
    malformed("it claims {} groups and {} parameters", groups, states);
  }
  while (groups_.size() < groups) {
    read_fields(in, std::array{Field{"initial_lr"}, Field{"lr"}}, groups_.emplace_back());
    read_fields(in, layout->group, groups_.back());
  }
  while (states_.size() < states) {
    read_fields(in, layout->state, states_.emplace_back());
  }
}

std::optional<List> OptimizerFile::names_in(const Value& model) const {
  std::vector<Child> parameters = children_in(model);
  std::set<const Tensor*> seen;
  std::erase_if(parameters, [&](const Child& child) {
    const auto* tensor = child.value->get_if<Tensor>();
    return tensor == nullptr || !may_be_trained(child.key, *tensor) || !seen.insert(tensor).second;
  });
  const auto earliest =
      match_in_order(states_.begin(), states_.end(), parameters.begin(), parameters.end());
  const auto latest =
      match_in_order(states_.rbegin(), states_.rend(), parameters.rbegin(), parameters.rend());
  if (earliest.size() != states_.size() ||
      !std::equal(earliest.begin(), earliest.end(), latest.rbegin(), latest.rend())) {
    return std::nullopt;
  }
  return List(earliest.begin(), earliest.end());
}

Value OptimizerFile::tree(const std::optional<List>& names) const {
  List keys = names.value_or(List());
  Dict state;
  for (std::size_t at = 0; at < states_.size(); ++at) {
    if (!names) {
      keys.emplace_back(static_cast<std::int64_t>(at));
    }
    if (!states_[at].empty()) {
      state.emplace_back(keys[at], states_[at]);
    }
  }
  // The parameters are shared out evenly, for want of better. A Checkpointer goes by their order.
  List groups;
  for (Dict group : groups_) {
    const auto start_of = [&](std::size_t number) {
      return keys.begin() + static_cast<std::ptrdiff_t>(number * keys.size() / groups_.size());
    };
    group.emplace_back("params", List(start_of(groups.size()), start_of(groups.size() + 1)));
    groups.emplace_back(std::move(group));
  }
  return Dict{{"class", class_},
              {"param_groups", std::move(groups)},
              {"state", std::move(state)},
              {"by_position", true}};
}

}  // namespace ckptdb::formats::torchsharp
