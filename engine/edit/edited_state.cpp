#include "edit/edited_state.hpp"

#include <set>
#include <unordered_map>
#include <utility>

#include "core/fail.hpp"
#include "core/shape.hpp"
#include "core/strided_copy.hpp"
#include "core/tree.hpp"
#include "device/gather.hpp"
#include "format/properties.hpp"
#include "format/state_tree.hpp"
#include "read/read_plan.hpp"

namespace ckptdb::engine {
namespace {

const TensorInfo& info_in(const Value& node) { return *untagged(node).get_if<TensorInfo>(); }

}  // namespace

EditedState::EditedState(const Pin& snapshot)
    : tree_(snapshot ? snapshot->manifest().read_tree() : Dict()) {
  for_each_tensor(tree(), [&](const std::string& /*name*/, const Value& node) {
    const TensorInfo& info = info_in(node);
    data_.try_emplace(info.tied_to, TensorData{snapshot->holder_of(info.name).boxes});
  });
}

Value& EditedState::tensor_node(std::string_view name) {
  Value* node = tree_.find_tensor(name);
  if (node == nullptr) {
    fail(ErrorCode::NotFound, "the edit has no tensor named {}", quote(name));
  }
  return *node;
}

MappedTensor EditedState::open(const Pin& base, std::string_view name) {
  TensorInfo info = info_in(tensor_node(name));
  TensorData& data = data_of(info);
  const TensorInfo node = info;
  info.name = name;
  info.tied_to = name;
  if (!data.memory) {
    data.memory = data.stored.empty()
                      ? std::make_shared<EditedTensor>(info.dtype, info.shape)
                      : std::make_shared<EditedTensor>(base, TensorRecord{info, data.stored});
  }
  data.is_assigned = false;
  handed_out_.insert_or_assign(data.memory->bytes().data(), node);
  return {std::make_shared<const TensorInfo>(std::move(info)), data.memory, data.memory->bytes()};
}

void EditedState::create(std::string_view name, TensorInfo info) {
  if (tree_.contains(name)) {
    fail(ErrorCode::Conflict, "{} exists already; assign to it, or remove it first", quote(name));
  }
  info.tied_to = add_data({.memory = std::make_shared<EditedTensor>(info.dtype, info.shape)});
  tree_.set(name, std::move(info));
  is_restructured_ = true;
}

void EditedState::set(std::string_view name, const Value& value) {
  const std::vector<NamedTensor> tensors = list_tensors(value);
  (void)encode_tree(value, [](const Value& /*tensor*/) { return 0U; });
  std::unordered_map<const Tensor*, std::string> keys;
  for (const NamedTensor& each : tensors) {
    const Tensor& tensor = *each.tensor;
    check_properties(tensor.attributes);
    if (const auto tied = keys.find(tensors[each.holder].tensor); tied != keys.end()) {
      keys.emplace(&tensor, tied->second);
    } else if (const std::string* key = key_of_mapping(tensor)) {
      keys.emplace(&tensor, *key);
    } else {
      const auto memory = std::make_shared<EditedTensor>(tensor.dtype, tensor.shape);
      gather(tensor, 0, memory->bytes());
      keys.emplace(&tensor, add_data({.memory = memory, .is_assigned = true}));
    }
  }
  // Assigning a tensor to itself, as `edit[name] += 1` does, must keep its kind and attributes.
  const Value* present = value.is<Tensor>() ? tree_.find_tensor(name) : nullptr;
  if (present != nullptr && info_in(*present).tied_to == keys.at(value.get_if<Tensor>())) {
    return;
  }
  tree_.set(name, replace_leaves(value, [&](const Value& leaf) -> Value {
              const auto* tensor = leaf.get_if<Tensor>();
              return tensor == nullptr
                         ? leaf
                         : TensorInfo{"",           keys.at(tensor),   tensor->dtype, tensor->shape,
                                      tensor->kind, tensor->attributes};
            }));
  is_restructured_ = true;
}

void EditedState::erase(std::string_view name) {
  tree_.erase(name);
  is_restructured_ = true;
}

void EditedState::set_attributes(std::string_view name, const Properties& attributes) {
  Value& node = tensor_node(name);
  TensorInfo info = info_in(node);
  for (const auto& [key, value] : attributes) {
    info.attributes.insert_or_assign(key, value);
  }
  check_properties(info.attributes);
  is_restructured_ = is_restructured_ || !same_bits(info.attributes, info_in(node).attributes);
  node = replace_leaves(node, [&](const Value& /*leaf*/) { return info; });
}

void EditedState::drop_unused(const Value& tree) {
  std::set<std::string_view> used;
  for_each_tensor(tree, [&](const std::string& /*name*/, const Value& node) {
    used.insert(info_in(node).tied_to);
  });
  std::erase_if(data_, [&](const auto& data) { return !used.contains(data.first); });
  std::erase_if(handed_out_, [&](const auto& each) { return !used.contains(each.second.tied_to); });
  is_restructured_ = false;
}

std::string EditedState::add_data(TensorData data) {
  // No name, and so no stored tensor's key, has a bare percent sign.
  return data_.emplace(fmt::format("% {}", ++added_), std::move(data)).first->first;
}

const std::string* EditedState::key_of_mapping(const Tensor& tensor) const {
  const auto* memory = std::get_if<Memory>(&tensor.data);
  const auto found = handed_out_.find(memory != nullptr ? memory->data : nullptr);
  const bool is_same = found != handed_out_.end() && found->second.dtype == tensor.dtype &&
                       found->second.shape == tensor.shape && plain_bytes(tensor).has_value();
  return is_same ? &found->second.tied_to : nullptr;
}

void write_slice(const MappedTensor& tensor, const Slice& slice, ByteView bytes) {
  const DType dtype = tensor.info->dtype;
  const Shape& shape = tensor.info->shape;
  const Slice complete = complete_slice(slice, shape);
  const Shape given = Tensor::view(dtype, shape_of(complete), bytes).shape;
  if (const auto part = BoxSlice::intersect(dtype, {Shape(shape.size()), shape, {}}, complete)) {
    const StridedCopy copy(dtype, given, row_major_strides(dtype, given), part->strides(), false);
    copy.run(0, part->item_count(), bytes.data(), 0, &tensor.bytes[part->offset_of(0)], 0);
  }
}

}  // namespace ckptdb::engine
