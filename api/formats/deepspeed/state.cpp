#include "deepspeed/state.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "common/cast.hpp"
#include "common/nodes.hpp"
#include "deepspeed/partitions.hpp"

namespace ckptdb::formats::deepspeed {
namespace {

/// The attribute of a master weight that stands in the model: the dtype that the engine computed
/// in.
constexpr const char* kMasterOf = "ckptdb.master_of";

/// What a model's file says only of how the other files are laid out, or has a key of its own.
constexpr auto kTakenKeys = std::to_array<std::string_view>(
    {"module", "buffer_names", "optimizer", "param_shapes", "frozen_param_shapes", "shared_params",
     "frozen_param_fragments", "lr_scheduler"});

/// None if it is missing.
Value entry_or_none(const Value& dict, std::string_view key) {
  const Value* entry = entry_in(dict, key);
  return entry != nullptr ? *entry : Value();
}

/// Whether the first values of `weight` are those of `master`, rounded.
bool starts_alike(const Tensor& master, const Tensor& weight) {
  constexpr std::uint64_t kCompared = 256;
  if (!can_be_cast(master.dtype) || !can_be_cast(weight.dtype)) {
    return true;
  }
  const std::string exact = Blob::of_tensor(master).start(kCompared * item_size(master.dtype));
  const std::string found = Blob::of_tensor(weight).start(kCompared * item_size(weight.dtype));
  std::string rounded(found.size(), '\0');
  try {
    cast_items("", master.dtype, bytes_in(exact), weight.dtype,
               std::as_writable_bytes(std::span(rounded)));
  } catch (const Error&) {
    return true;  // The run has diverged, which says nothing of its files.
  }
  return rounded == found;
}

class Joiner {
 public:
  Joiner(const std::vector<Value>& models, const std::vector<Value>& optimizers, bool is_stage_3,
         const NoteLoss& note_loss)
      : models_(models),
        is_stage_3_(is_stage_3),
        module_(required_in(models[0], "module")),
        note_loss_(note_loss) {
    (void)expected<Dict>(module_, "module");
    check_same_step(models, "global_steps");
    for (const Value& file : optimizers) {
      ranks_.push_back(required_in(file, "optimizer_state_dict"));
    }
    const Value shapes = entry_or_none(models[0], "param_shapes");
    if (!shapes.is<None>() && ranks_.empty()) {
      malformed("the files of its optimizer, which have the master weights, are missing");
    }
    if (!shapes.is<None>()) {
      zero_ = read_partitions(shapes, ranks_);
      check_masters_fit();
    }
  }

  Checkpoint join() {
    Dict state{{std::string(kModelKey), model()}};
    if (const Value made = optimizer(); !made.is<None>()) {
      state.emplace_back(std::string(kOptimizerKey), made);
    }
    if (const Value scheduler = entry_or_none(models_[0], "lr_scheduler"); !scheduler.is<None>()) {
      state.emplace_back("scheduler", scheduler);
    }
    state.emplace_back("deepspeed", progress());
    const Value step = entry_or_none(models_[0], "global_steps");
    return {.state = std::move(state),
            .step = step.is<std::int64_t>() ? std::optional(*step.get_if<std::int64_t>())
                                            : std::nullopt};
  }

 private:
  /// Below stage 3 the model's file has the masters, rounded. A program may change a few of those
  /// after a step, as by clamping a scale, but not most.
  void check_masters_fit() const {
    int balance = 0;
    for (const Child& entry : children_in(module_)) {
      const auto trained = zero_.parameters.find(entry.key);
      const auto* weight = entry.value->get_if<Tensor>();
      if (trained != zero_.parameters.end() && weight != nullptr &&
          weight->shape == trained->second.master.shape) {
        balance += starts_alike(trained->second.master, *weight) ? 1 : -1;
      }
    }
    if (balance < 0) {
      malformed(
          "the files of its model and of its optimizer are from different saves, as their "
          "weights show");
    }
  }

  /// By name, the weights that are not whole, or not exact, in the module's state dict.
  std::map<std::string, Value> gathered() {
    std::map<std::string, const Value*> own;
    for (const Child& entry : children_in(module_)) {
      own[entry.key] = entry.value;
    }
    std::map<std::string, Value> weights;
    for (auto& [name, parameter] : zero_.parameters) {
      const auto* rounded = own.contains(name) ? own[name]->get_if<Tensor>() : nullptr;
      const bool is_wider = rounded != nullptr && rounded->dtype != parameter.master.dtype;
      if (is_wider) {
        parameter.master.attributes[kMasterOf] = std::string(dtype_name(rounded->dtype));
      }
      weights[name] = parameter.master;
      if (is_wider) {
        masters_.emplace_back(name, weights[name]);
      }
    }
    if (is_stage_3_) {
      add_frozen(weights);
    }
    const Value shared = entry_or_none(models_[0], "shared_params");
    for (const Child& tie : children_in(shared)) {
      if (const auto first = weights.find(expected<std::string>(*tie.value, "shared_params"));
          first != weights.end()) {
        weights.emplace(tie.key, first->second);
      }
    }
    return weights;
  }

  void add_frozen(std::map<std::string, Value>& weights) const {
    const Value shapes = entry_or_none(models_[0], "frozen_param_shapes");
    if (children_in(shapes).empty()) {
      return;
    }
    const Value ranks = entry_or_none(models_[0], "dp_world_size");
    if (expected<std::int64_t>(ranks, "dp_world_size") != std::ssize(models_)) {
      malformed("it was saved by {} ranks, and the folder has the model's files of {}",
                *ranks.get_if<std::int64_t>(), models_.size());
    }
    std::map<std::string, std::vector<Value>> fragments;
    for (const Value& model : models_) {
      for (const Child& fragment : children_in(required_in(model, "frozen_param_fragments"))) {
        fragments[fragment.key].push_back(*fragment.value);
      }
    }
    for (const Child& frozen : children_in(shapes)) {
      if (fragments[frozen.key].size() != models_.size()) {
        malformed("some rank lacks its part of {}", quote(frozen.key));
      }
      weights.emplace(frozen.key, about_part(frozen.key, [&] {
                        return join_fragments(*frozen.value, fragments[frozen.key]);
                      }));
    }
  }

  Value model() {
    std::map<std::string, Value> weights = gathered();
    std::set<std::string> buffers;
    const Value buffer_names = entry_or_none(models_[0], "buffer_names");
    for (const Child& name : children_in(buffer_names)) {
      buffers.insert(expected<std::string>(*name.value, "buffer_names"));
    }
    Dict entries;
    for (const Child& entry : children_in(module_)) {
      const auto* tensor = entry.value->get_if<Tensor>();
      if (const auto weight = weights.extract(entry.key)) {
        entries.emplace_back(entry.key, weight.mapped());
      } else if (is_stage_3_ && tensor != nullptr && tensor->shape == Shape{0} &&
                 !buffers.contains(entry.key)) {
        unsupported("DeepSpeed did not save the values of {}, which is in no optimizer",
                    quote(entry.key));
      } else {
        entries.emplace_back(entry.key, *entry.value);
      }
    }
    entries.insert(entries.end(), weights.begin(), weights.end());
    for (const auto& entry : entries) {
      order_.push_back(*entry.first.get_if<std::string>());
    }
    const auto* tagged = module_.get_if<Tagged>();
    return Tagged{std::string(kOrderedDictTag), std::move(entries),
                  tagged != nullptr && tagged->tag == kOrderedDictTag ? tagged->extra : Value()};
  }

  /// A group lists its parameters in the model's order, as a plain optimizer would have them.
  Value optimizer() {
    if (zero_.groups.empty()) {
      if (!ranks_.empty()) {
        note_loss_("the state of its optimizer, which cannot be divided by parameter");
      }
      return entry_or_none(models_[0], "optimizer");
    }
    Dict state;
    std::vector<List> members(zero_.groups.size());
    for (const std::string& name : order_) {
      if (const auto trained = zero_.parameters.find(name); trained != zero_.parameters.end()) {
        members[trained->second.group].emplace_back(name);
        if (!trained->second.slots.empty()) {
          state.emplace_back(name, trained->second.slots);
        }
      }
    }
    List groups;
    for (Dict& options : zero_.groups) {
      for (auto& [key, value] : options) {
        value = key.is<std::string>() && *key.get_if<std::string>() == "params"
                    ? members[groups.size()]
                    : value;
      }
      groups.emplace_back(options);
    }
    // No file says what class the optimizer had.
    Dict made{{"class", None()}, {"state", std::move(state)}, {"param_groups", std::move(groups)}};
    if (!masters_.empty()) {
      made.emplace_back("masters", masters_);
    }
    return made;
  }

  /// The engine's counters and loss scale, its config, and whatever its client has saved.
  [[nodiscard]] Value progress() const {
    std::map<std::string, Value> added{{"accumulated", 0}};
    const Value scaler = ranks_.empty() ? Value() : entry_or_none(ranks_[0], "loss_scaler");
    if (entry_in(scaler, "last_overflow_iter") != nullptr) {
      Dict scale;
      for (const char* name : {"cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis"}) {
        scale.emplace_back(name, entry_or_none(scaler, name));
      }
      added.emplace("loss_scale", std::move(scale));
    }
    Dict entries;
    for (const Child& entry : children_in(models_[0])) {
      if (std::ranges::count(kTakenKeys, entry.key) == 0) {
        entries.emplace_back(entry.key, *entry.value);
        added.erase(entry.key);
      }
    }
    entries.insert(entries.end(), added.begin(), added.end());
    return entries;
  }

  const std::vector<Value>& models_;
  bool is_stage_3_;
  const Value& module_;
  const NoteLoss& note_loss_;
  std::vector<Value> ranks_;
  ZeroState zero_;
  Dict masters_;
  std::vector<std::string> order_;
};

}  // namespace

Checkpoint join_ranks(const std::vector<Value>& models, const std::vector<Value>& optimizers,
                      bool is_stage_3, const NoteLoss& note_loss) {
  return Joiner(models, optimizers, is_stage_3, note_loss).join();
}

}  // namespace ckptdb::formats::deepspeed
