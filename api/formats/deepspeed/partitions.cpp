#include "deepspeed/partitions.hpp"

#include <algorithm>
#include <memory>

#include "common/cast.hpp"
#include "common/nodes.hpp"

namespace ckptdb::formats::deepspeed {
namespace {

const List& items_of(const Value& node, std::string_view what) {
  const List* items = sequence_in(node);
  if (items == nullptr) {
    malformed("{} is not a list", quote(what));
  }
  return *items;
}

const Value& item_at(const Value& list, std::size_t at, std::string_view what) {
  if (at >= items_of(list, what).size()) {
    malformed("{} has too few items", quote(what));
  }
  return items_of(list, what)[at];
}

std::uint64_t count_in(const Value& node, std::string_view what) {
  const std::int64_t number = expected<std::int64_t>(node, what);
  if (number < 0 || static_cast<std::uint64_t>(number) > limits::kTensorBytes) {
    malformed("{} is {}", quote(what), number);
  }
  return static_cast<std::uint64_t>(number);
}

Shape shape_in(const Value& size) {
  Shape shape;
  for (const Value& length : items_of(size, "a shape")) {
    shape.push_back(count_in(length, "a length"));
  }
  return shape;
}

std::uint64_t items_in(const Shape& shape) { return byte_size(DType::UInt8, shape); }

std::uint64_t divided_up(std::uint64_t count, std::uint64_t parts) {
  return (count + parts - 1) / parts;
}

/// One flat tensor, as the partitions of all ranks.
class Flat {
 public:
  explicit Flat(const std::vector<Value>& partitions) {
    std::vector<Blob> blobs;
    for (const Value& each : partitions) {
      const auto& partition = expected<Tensor>(each, "a partition");
      if (!blobs.empty() && partition.dtype != dtype_) {
        malformed("the partitions of its ranks have different dtypes");
      }
      dtype_ = partition.dtype;
      blobs.push_back(Blob::of_tensor(partition));
    }
    joined_ = Blob::joined(blobs);
    ranks_ = std::make_shared<const std::vector<Blob>>(std::move(blobs));
  }

  [[nodiscard]] std::uint64_t items() const { return joined_.size / item_size(dtype_); }

  /// At stages 1 and 2 the partitions follow one another, and `offset` counts through them all.
  [[nodiscard]] Tensor run_at(std::uint64_t offset, const Shape& shape) const {
    Tensor tensor = joined_.tensor_at(byte_size(dtype_, {offset}), dtype_, shape);
    tensor.kind = kTorchKind;
    return tensor;
  }

  /// At stage 3 each rank has an equal share of each parameter, at the same `offset`.
  [[nodiscard]] Tensor shares_at(std::uint64_t offset, const Shape& shape) const {
    const std::uint64_t start = byte_size(dtype_, {offset});
    const std::uint64_t share = byte_size(dtype_, {divided_up(items_in(shape), ranks_->size())});
    if (std::ranges::any_of(*ranks_, [&](const Blob& rank) { return rank.size < start + share; })) {
      malformed("a rank's partition is too short for its parameters");
    }
    const ByteSource read = [ranks = ranks_, start, share](std::uint64_t at,
                                                           std::span<std::byte> out) {
      while (!out.empty()) {
        const auto piece = out.first(std::min<std::uint64_t>(out.size(), share - at % share));
        (*ranks)[at / share].read(start + at % share, piece);
        at += piece.size();
        out = out.subspan(piece.size());
      }
    };
    return {dtype_, shape, read, std::string(kTorchKind)};
  }

 private:
  DType dtype_ = DType::UInt8;
  Blob joined_;
  std::shared_ptr<const std::vector<Blob>> ranks_;
};

class PartitionReader {
 public:
  explicit PartitionReader(const std::vector<Value>& ranks)
      : ranks_(ranks), is_stage_3_(entry_in(ranks[0], kStage3Masters) != nullptr) {
    for (const Value& rank : ranks) {
      check_count(required_in(rank, "partition_count"));
    }
    find_groups();
  }

  ZeroState read(const Value& param_shapes) {
    const std::string_view key = is_stage_3_ ? kStage3Masters : "single_partition_of_fp32_groups";
    const List& flats = items_of(param_shapes, "param_shapes");
    if (flats.size() != items_of(required_in(ranks_[0], key), key).size()) {
      malformed("its model and its optimizer have different numbers of groups");
    }
    for (std::size_t at = 0; at < flats.size(); ++at) {
      const Flat masters(of_each_rank(
          [&](const Value& rank) { return item_at(required_in(rank, key), at, key); }));
      add_parameters(at, flats[at], masters);
    }
    return std::move(state_);
  }

 private:
  static constexpr std::string_view kStage3Masters = "fp32_flat_groups";

  /// What the optimizer keeps for one flat tensor: a moment, or a value for all its parameters.
  using Slots = std::vector<std::pair<std::string, std::variant<Flat, Value>>>;

  template <typename Pick>
  [[nodiscard]] std::vector<Value> of_each_rank(const Pick& pick) const {
    std::vector<Value> picked;
    std::ranges::transform(ranks_, std::back_inserter(picked), pick);
    return picked;
  }

  void check_count(const Value& counts) const {
    const List* listed = sequence_in(counts);
    for (const Value& count : listed != nullptr ? *listed : List{counts}) {
      if (count_in(count, "partition_count") != ranks_.size()) {
        malformed("it was saved by {} ranks, and the folder has the optimizer's files of {}",
                  count_in(count, "partition_count"), ranks_.size());
      }
    }
  }

  [[nodiscard]] const Value* inner_of(const Value& rank) const {
    return entry_in(rank, is_stage_3_ ? "optimizer_state_dict" : "base_optimizer_state");
  }

  /// The optimizer numbers the flat tensors, group by group.
  void find_groups() {
    const Value* inner = inner_of(ranks_[0]);
    const Value* groups = inner != nullptr ? entry_in(*inner, "param_groups") : nullptr;
    for (const Child& group : groups != nullptr ? children_in(*groups) : std::vector<Child>()) {
      group_of_flat_.resize(
          group_of_flat_.size() + items_of(required_in(*group.value, "params"), "params").size(),
          state_.groups.size());
      state_.groups.push_back(expected<Dict>(*group.value, "param_groups"));
    }
  }

  /// Empty if the flat tensor has never been stepped.
  [[nodiscard]] Value state_of(const Value& rank, std::size_t flat) const {
    const Value* inner = inner_of(rank);
    for (const auto& [key, slots] :
         expected<Dict>(required_in(inner != nullptr ? *inner : rank, "state"), "state")) {
      if (key.is<std::int64_t>() && count_in(key, "state") == flat) {
        return slots;
      }
    }
    return Dict();
  }

  /// Nothing if some slot is neither a single value nor as long as the masters.
  [[nodiscard]] std::optional<Slots> slots_of(std::size_t flat, const Flat& masters) const {
    if (flat >= group_of_flat_.size()) {
      return std::nullopt;
    }
    const std::vector<Value> states =
        of_each_rank([&](const Value& rank) { return state_of(rank, flat); });
    Slots slots;
    for (const Child& slot : children_in(states[0])) {
      const auto* tensor = slot.value->get_if<Tensor>();
      if (tensor == nullptr ? children_in(*slot.value).empty() : tensor->shape.empty()) {
        if (slot.key == "step") {
          check_same_step(states, slot.key);
        }
        slots.emplace_back(slot.key, *slot.value);
        continue;
      }
      if (tensor == nullptr || tensor->shape.size() != 1) {
        return std::nullopt;
      }
      std::vector<Value> partitions;
      std::ranges::transform(states, std::back_inserter(partitions),
                             [&](const Value& state) { return required_in(state, slot.key); });
      const Flat moment(partitions);
      // A quantized moment, or its scales, would mean nothing when cut.
      if (moment.items() < masters.items() || !can_be_cast(tensor->dtype)) {
        return std::nullopt;
      }
      slots.emplace_back(slot.key, moment);
    }
    return slots;
  }

  [[nodiscard]] std::uint64_t padding_after(std::size_t flat, std::size_t parameter) const {
    constexpr std::string_view kKey = "param_alignment_paddings";
    const Value* paddings = entry_in(ranks_[0], kKey);
    return paddings != nullptr && !paddings->is<None>()
               ? count_in(item_at(item_at(*paddings, flat, kKey), parameter, kKey), kKey)
               : 0;
  }

  void add_parameters(std::size_t flat, const Value& shapes, const Flat& masters) {
    const std::optional<Slots> slots =
        state_.groups.empty() ? std::nullopt : slots_of(flat, masters);
    if (!slots) {
      state_.groups.clear();
    }
    std::uint64_t offset = 0;
    std::size_t position = 0;
    for (const Child& listed : children_in(shapes)) {
      const Shape shape = shape_in(*listed.value);
      const auto cut = [&](const Flat& from) {
        return about_part(listed.key, [&] {
          return is_stage_3_ ? from.shares_at(offset, shape) : from.run_at(offset, shape);
        });
      };
      TrainedParameter parameter{cut(masters), {}, slots ? group_of_flat_[flat] : 0};
      for (const auto& [key, slot] : slots.value_or(Slots())) {
        const auto* single = std::get_if<Value>(&slot);
        // Each gets a tensor of its own, or they would all count their steps in one.
        parameter.slots.emplace_back(key, single == nullptr      ? Value(cut(std::get<Flat>(slot)))
                                          : single->is<Tensor>() ? Value(*single->get_if<Tensor>())
                                                                 : *single);
      }
      if (!state_.parameters.emplace(listed.key, std::move(parameter)).second) {
        malformed("it lists {} twice", quote(listed.key));
      }
      offset += is_stage_3_ ? divided_up(items_in(shape), ranks_.size())
                            : items_in(shape) + padding_after(flat, position++);
    }
    // The end is padded so that the partitions are equal, and aligned to two items.
    const std::uint64_t unit = 2 * ranks_.size();
    if (is_stage_3_ ? offset * ranks_.size() != masters.items()
                    : divided_up(offset, unit) != divided_up(masters.items(), unit)) {
      malformed(
          "its partitions have {} values, which is not what the shapes of its parameters need",
          masters.items());
    }
  }

  const std::vector<Value>& ranks_;
  bool is_stage_3_;
  std::vector<std::size_t> group_of_flat_;
  ZeroState state_;
};

}  // namespace

void check_same_step(const std::vector<Value>& ranks, std::string_view key) {
  const auto step_in = [&](const Value& rank) -> std::string {
    const Value* step = entry_in(rank, key);
    if (step != nullptr && step->is<Tensor>()) {
      return Blob::of_tensor(*step->get_if<Tensor>()).start(sizeof(std::int64_t));
    }
    return step != nullptr && step->is<std::int64_t>()
               ? std::to_string(*step->get_if<std::int64_t>())
               : "";
  };
  for (std::size_t rank = 1; rank < ranks.size(); ++rank) {
    if (step_in(ranks[rank]) != step_in(ranks[0])) {
      malformed("the files of ranks 0 and {} are from different saves, as their steps show", rank);
    }
  }
}

ZeroState read_partitions(const Value& param_shapes, const std::vector<Value>& ranks) {
  return PartitionReader(ranks).read(param_shapes);
}

Tensor join_fragments(const Value& shape, const std::vector<Value>& fragments) {
  return Flat(fragments).shares_at(0, shape_in(shape));
}

}  // namespace ckptdb::formats::deepspeed
