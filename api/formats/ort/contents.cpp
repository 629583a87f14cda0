#include <algorithm>
#include <cmath>

#include "common/flat_tensors.hpp"
#include "common/stored_optimizer.hpp"
#include "ort/checkpoint.hpp"
#include "ort/schema.hpp"

namespace ckptdb::formats::ort {
namespace {

constexpr std::string_view kWayOut = "; give the root 'model' to leave the optimizer out";

bool is_nominal_tensor(const FlatTensor& tensor) {
  return property_in<bool>(tensor.info.attributes, kNominal) != nullptr &&
         tensor.info.shape == Shape{0};
}

/// It has one group, with one rate and one count of steps.
Contents::Group group_of(const StoredOptimizer& optimizer) {
  std::optional<double> rate;
  std::optional<double> step;
  const auto agree = [](std::optional<double>& known, const StoredOptimizer::Record& record,
                        std::string_view key) {
    if (record.find(key) != nullptr &&
        std::exchange(known, record.number(key)).value_or(record.number(key)) !=
            record.number(key)) {
      unsupported("{} differs from the others, and ONNX Runtime has only one{}",
                  quote(child_name(record.name, key)), kWayOut);
    }
  };
  for (const StoredOptimizer::Record& group : optimizer.groups) {
    agree(rate, group, group.find("initial_lr") != nullptr ? "initial_lr" : "lr");
    if (group.is_set("amsgrad")) {
      unsupported("{} is set, and ONNX Runtime has no such option{}",
                  quote(child_name(group.name, "amsgrad")), kWayOut);
    }
  }
  for (const StoredOptimizer::Parameter& parameter : optimizer.parameters) {
    agree(step, parameter.state, "step");
  }
  // A group's own count goes stale once torch trains on, so it serves only if no state has one.
  if (!step && !optimizer.groups.empty()) {
    agree(step, optimizer.groups[0], "step");
  }
  return {std::llround(step.value_or(0)), static_cast<float>(rate.value_or(0))};
}

/// If any parameter has a state, every trainable one needs it.
std::vector<Contents::State> states_of(const StoredOptimizer& optimizer,
                                       const std::vector<Contents::Named>& trainable) {
  const bool is_adam = optimizer.class_name == "AdamW" || optimizer.class_name == "Adam";
  if (!is_adam && optimizer.class_name != "SGD") {
    unsupported("the optimizer is {}, which ONNX Runtime lacks{}", quote(optimizer.class_name),
                kWayOut);
  }
  std::map<std::string, const StoredOptimizer::Record*> unused;
  for (const StoredOptimizer::Parameter& parameter : optimizer.parameters) {
    if (!parameter.state.is_empty()) {
      unused[parameter.name] = &parameter.state;
    }
  }
  std::vector<Contents::State> states;
  for (const Contents::Named& parameter :
       unused.empty() ? std::span<const Contents::Named>() : trainable) {
    const auto found = unused.extract(parameter.name);
    auto& momentums = states.emplace_back(Contents::State{parameter.name, {}}).momentums;
    for (const std::string_view slot :
         is_adam ? std::span<const std::string_view>(kAdamSlots) : kSgdSlots) {
      const bool has_it = found && (is_adam || found.mapped()->find(slot) != nullptr);
      momentums.push_back({fmt::format("momentum{}", momentums.size()),
                           has_it ? found.mapped()->tensor(slot) : parameter.tensor, !has_it});
    }
  }
  if (!unused.empty()) {
    unsupported("{} belongs to no trainable parameter of the model{}",
                quote(unused.begin()->second->name), kWayOut);
  }
  return states;
}

}  // namespace

Contents::Contents(const ExportView& snapshot, const ExportOptions& options) {
  const auto tensors = flatten(snapshot, weights_of(snapshot, options));
  const auto says_if_trained = [](const FlatTensor& each) {
    return each.info.attributes.contains("requires_grad");
  };
  const bool any_says = std::ranges::any_of(tensors, says_if_trained);
  is_nominal = std::ranges::any_of(tensors, is_nominal_tensor);
  for (const FlatTensor& tensor : tensors) {
    if (is_nominal && !is_nominal_tensor(tensor)) {
      unsupported("{} has values, and other parameters are still nominal", quote(tensor.info.name));
    }
    // Among parameters that say, one that does not is a buffer. A plain state_dict never says.
    const bool* requires_grad = property_in<bool>(tensor.info.attributes, "requires_grad");
    const bool is_float =
        tensor.info.dtype == DType::Float32 || tensor.info.dtype == DType::Float64;
    const bool is_trained = requires_grad != nullptr
                                ? *requires_grad
                                : is_float && !any_says && !is_running_statistic(tensor.key);
    (is_trained ? trainable : frozen).push_back({tensor.key, tensor.info});
  }
  if (const auto tree = options.root || !options.include.empty()
                            ? std::nullopt
                            : subtree(snapshot, kOptimizerKey)) {
    const StoredOptimizer stored(snapshot, *tree, std::string(kOptimizerKey));
    optimizer = group_of(stored);
    optimizer->states = states_of(stored, trainable);
  }
}

}  // namespace ckptdb::formats::ort
