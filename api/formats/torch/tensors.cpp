#include "torch/tensors.hpp"

#include <algorithm>
#include <array>

#include "common/cast.hpp"
#include "common/gather.hpp"
#include "common/nodes.hpp"
#include "pickle/numpy.hpp"
#include "torch/storage_types.hpp"

namespace ckptdb::formats::torch {
namespace {

using pickle::Kind;
using pickle::Object;

constexpr std::string_view kRebuild = "torch._utils._rebuild_";
constexpr std::string_view kFromType = "torch._tensor._rebuild_from_type_v2";
constexpr const char* kRequiresGrad = "requires_grad";
constexpr std::string_view kParameterClass = "torch.nn.parameter.Parameter";
constexpr std::string_view kVariableClass = "torch.autograd.variable.Variable";
constexpr auto kRebuilt = std::to_array<std::string_view>(
    {"tensor", "tensor_v2", "tensor_v3", "parameter", "parameter_with_state", "sparse_tensor",
     "qtensor", "device_tensor_from_numpy", "device_tensor_from_cpu_tensor"});

std::optional<DType> dtype_of_storage(std::string_view name) {
  constexpr std::string_view kSuffix = "Storage";
  if (!name.starts_with("torch.") || !name.ends_with(kSuffix)) {
    return std::nullopt;
  }
  name.remove_suffix(kSuffix.size());
  name.remove_prefix(name.rfind('.') + 1);
  const auto* found = std::ranges::find(kStorageTypes, name, &StorageType::name);
  return found != kStorageTypes.end() ? std::optional(found->dtype)
         : name == "Untyped"          ? std::optional(DType::UInt8)
                                      : std::nullopt;
}

std::optional<DType> dtype_named(std::string_view name) {
  return name.starts_with("torch.") ? find_dtype(name.substr(name.find('.') + 1)) : std::nullopt;
}

bool is_rebuilder(std::string_view name) {
  return name.starts_with(kRebuild) &&
         std::ranges::find(kRebuilt, name.substr(kRebuild.size())) != kRebuilt.end();
}

/// Whether a call of kFromType gives a tensor that is no more than its items. A subclass with
/// attributes may keep its meaning in them.
bool is_plain_subclass(const Object& call) {
  const Object& state = call.argument(3);
  return is_rebuilder(call.argument(0).name()) &&
         (call.argument(1).name() == kTorchKind || state.is_none() ||
          (state.kind == Kind::Dict && state.items.empty()));
}

/// Flips the sign of each number, or of each imaginary part, or of each real part.
Tensor with_signs_flipped(Tensor tensor, bool conjugates, bool negates) {
  const bool is_complex = dtype_name(tensor.dtype).find("complex") != std::string_view::npos;
  if (!is_complex && !can_be_cast(tensor.dtype)) {
    unsupported("it has a lazily negated tensor of integers; call resolve_neg before saving");
  }
  const std::uint64_t item = item_size(tensor.dtype);
  return with_items_changed(std::move(tensor), [=](std::span<std::byte> items) {
    constexpr std::byte kSign{0x80};
    for (; items.size() >= item; items = items.subspan(item)) {
      if (is_complex && negates) {
        items[item / 2 - 1] ^= kSign;
      }
      if (negates != (is_complex && conjugates)) {
        items[item - 1] ^= kSign;
      }
    }
  });
}

}  // namespace

bool makes_tensor(const Object& object) {
  if (object.kind != Kind::Call) {
    return false;
  }
  const std::string& name = object.name();
  if (name == kFromType) {
    return is_plain_subclass(object);
  }
  if (name.starts_with(kRebuild) && name.find("parameter") != std::string::npos) {
    // A parameter of the meta device has no data.
    const Object& data = object.argument(0);
    return is_rebuilder(name) && data.kind == Kind::Call &&
           (data.name() == kFromType ? is_plain_subclass(data) : is_rebuilder(data.name()));
  }
  return name == kParameterClass || name == kVariableClass || is_rebuilder(name);
}

StorageId::StorageId(const pickle::Pickle& pickle, const Object& persistent) {
  if (persistent.kind != Kind::Persistent || pickle.text_of(persistent.argument(0)) != "storage" ||
      persistent.argument(4).integer() < 0) {
    malformed("a tensor has no storage");
  }
  const auto found = dtype_of_storage(persistent.argument(1).name());
  if (!found) {
    unsupported("it has a storage of the class {}", quote(persistent.argument(1).name()));
  }
  key = pickle.text_of(persistent.argument(2));
  dtype = *found;
  view_bytes = bytes =
      byte_size(dtype, {static_cast<std::uint64_t>(persistent.argument(4).integer())});
  if (persistent.arguments->items.size() > 5 && !persistent.argument(5).is_none()) {
    const Object& view = persistent.argument(5);
    view_offset = byte_size(dtype, {static_cast<std::uint64_t>(view.at(1).integer())});
    view_bytes = byte_size(dtype, {static_cast<std::uint64_t>(view.at(2).integer())});
  }
}

Blob TensorMaker::data_of(const StorageId& storage) const {
  return storages_.at(storage.key).part(storage.view_offset, storage.view_bytes);
}

Value TensorMaker::detached(const Value& value) {
  const auto* tensor = value.get_if<Tensor>();
  if (tensor == nullptr || !tensor->attributes.contains(kRequiresGrad)) {
    return value;
  }
  Tensor plain = *tensor;
  plain.kind = kTorchKind;
  plain.attributes.erase(kRequiresGrad);
  return detached_.try_emplace(tensor, value, std::move(plain)).first->second.second;
}

std::optional<Value> TensorMaker::make(const Object& object, pickle::ValueMaker& values,
                                       const pickle::Place& place) {
  if (makes_tensor(object)) {
    return part(object, 0);
  }
  if (object.kind == Kind::Persistent) {
    const StorageId storage(pickle_, object);
    Tensor items = data_of(storage).tensor_at(0, storage.dtype,
                                              {storage.view_bytes / item_size(storage.dtype)});
    Role().apply_to(items);
    return items;
  }
  if (object.is_call_of(kFromType)) {
    // The record is of the subclass, and its argument is what the subclass was made from.
    const Object& base = bases_.emplace_back(Object{
        .kind = Kind::Call, .value = object.argument(0).name(), .arguments = &object.argument(2)});
    if (base.arguments->kind != Kind::Tuple) {
      malformed("it has something else where a tensor belongs");
    }
    return values.make_record(object.argument(1).name(), {}, &object.argument(3), {&base}, place);
  }
  if (object.is_call_of("torch.Size")) {
    return Tagged{"torch.Size", tuple_of(object.lengths())};
  }
  if (object.is_call_of("torch.device")) {
    const bool has_index = object.arguments->items.size() > 1;
    return Tagged{"torch.device",
                  pickle_.text_of(object.argument(0)) +
                      (has_index ? fmt::format(":{}", object.argument(1).integer()) : "")};
  }
  if (const auto dtype = object.kind == Kind::Global ? dtype_named(object.name()) : std::nullopt) {
    return Tagged{"torch.dtype", std::string(dtype_name(*dtype))};
  }
  return std::nullopt;
}

Value TensorMaker::part(const Object& call, int depth, std::optional<Role> role) {
  constexpr int kDeepest = 4;
  if (depth > kDeepest || !makes_tensor(call)) {
    malformed("it has something else where a tensor belongs");
  }
  const std::string& name = call.name();
  if (name == kFromType) {
    return rebuild(call.argument(0).name(), call.argument(2), role, depth + 1);
  }
  if (name != kParameterClass && name != kVariableClass) {
    return rebuild(name, *call.arguments, role, depth + 1);
  }
  // PyTorch 0.4 gives the data to the class, and earlier releases have it in the state.
  const Object& parts = call.state != nullptr ? *call.state : *call.arguments;
  const bool requires_grad = parts.at(call.state != nullptr ? 3 : 1).flag();
  return part(parts.at(0), depth + 1, Role{name == kParameterClass, requires_grad});
}

/// A tensor's Python attributes are left behind, as its hooks are.
Value TensorMaker::rebuild(const std::string& function, const Object& arguments,
                           std::optional<Role> role, int depth) {
  const std::string_view kind = std::string_view(function).substr(kRebuild.size());
  if (kind.starts_with("parameter")) {
    return part(arguments.at(0), depth, Role{true, arguments.at(1).flag()});
  }
  if (kind == "sparse_tensor") {
    return sparse(arguments, role.value_or(Role()), depth);
  }
  if (kind == "qtensor") {
    return quantized(arguments, depth);
  }
  if (kind.starts_with("device_tensor")) {
    return from_device(arguments, role.value_or(Role{false, arguments.at(3).flag()}), depth);
  }
  const bool has_dtype = kind == "tensor_v3";
  const auto dtype = has_dtype ? dtype_named(arguments.at(6).name()) : std::nullopt;
  if (has_dtype && !dtype) {
    unsupported("it has a tensor of the dtype {}", quote(arguments.at(6).name()));
  }
  Value tensor = dense(arguments, dtype,
                       role.value_or(Role{false, kind != "tensor" && arguments.at(4).flag()}));
  const std::size_t lazy_bits = has_dtype ? 7 : 6;
  if (arguments.items.size() <= lazy_bits || arguments.at(lazy_bits).items.empty()) {
    return tensor;
  }
  const auto is_set = [&](std::string_view bit) {
    const Object* found = pickle_.find(arguments.at(lazy_bits), bit);
    return found != nullptr && found->flag();
  };
  return with_signs_flipped(*tensor.get_if<Tensor>(), is_set("conj"), is_set("neg"));
}

void TensorMaker::Role::apply_to(Tensor& tensor) const {
  tensor.kind = is_parameter ? kParameterKind : kTorchKind;
  if (is_parameter || requires_grad) {
    tensor.attributes[kRequiresGrad] = requires_grad;
  }
}

Value TensorMaker::dense(const Object& arguments, std::optional<DType> dtype, Role role) {
  const StorageId storage(pickle_, arguments.at(0));
  const auto offset = static_cast<std::uint64_t>(arguments.at(1).integer());
  const Shape shape = arguments.at(2).lengths();
  const Shape strides = arguments.at(3).lengths();
  Tensor tensor =
      strided_tensor(data_of(storage), dtype.value_or(storage.dtype), shape, offset, strides);
  role.apply_to(tensor);
  if (byte_size(tensor.dtype, shape) == 0) {
    return tensor;
  }
  View view{storage.key,
            tensor.dtype,
            storage.view_offset + offset * item_size(tensor.dtype),
            shape,
            strides,
            tensor.kind,
            role.requires_grad};
  return views_.try_emplace(std::move(view), std::move(tensor)).first->second;
}

/// A tensor of XLA or a similar device is saved as a copy on the host, which may be of a wider
/// dtype.
Value TensorMaker::from_device(const Object& arguments, Role role, int depth) {
  const auto array = pickle::numpy_array(pickle_, arguments.at(0));
  const Value copy = array ? Value(*array) : part(arguments.at(0), depth);
  const Tensor& wide = expected<Tensor>(copy, "a tensor's copy on the host");
  Tensor tensor = wide;
  tensor.dtype = dtype_named(arguments.at(1).name()).value_or(wide.dtype);
  role.apply_to(tensor);
  if (tensor.dtype == wide.dtype) {
    return tensor;
  }
  if (!can_be_cast(tensor.dtype) || !can_be_cast(wide.dtype)) {
    unsupported("it has a tensor of {} that was saved as {}", dtype_name(tensor.dtype),
                dtype_name(wide.dtype));
  }
  tensor.data = [data = Blob::of_tensor(wide), from = wide.dtype, to = tensor.dtype](
                    std::uint64_t offset, std::span<std::byte> out) {
    Bytes items(out.size() / item_size(to) * item_size(from));
    data.read(offset / item_size(to) * item_size(from), items);
    cast_items("a tensor", from, items, to, out);
  };
  return tensor;
}

Value TensorMaker::sparse(const Object& arguments, Role role, int depth) {
  const std::string name = pickle_.text_of(arguments.at(0).argument(0));
  const std::string layout = name.substr(name.find('_') + 1);
  const Object& parts = arguments.at(1);
  const std::size_t first = layout == "coo" ? 0 : 1;
  Dict content{{"layout", layout},
               {"size", tuple_of(parts.at(first + 2).lengths())},
               {"indices", part(parts.at(first), depth)},
               {"values", part(parts.at(first + 1), depth)},
               {"requires_grad", role.requires_grad},
               {"parameter", role.is_parameter}};
  if (layout == "coo") {
    content.emplace_back("coalesced",
                         parts.items.size() > 3 && !parts.at(3).is_none() && parts.at(3).flag());
  } else {
    content.emplace_back("compressed_indices", part(parts.at(0), depth));
  }
  return Tagged{"torch.sparse", std::move(content)};
}

Value TensorMaker::quantized(const Object& arguments, int depth) {
  const Object& scheme = arguments.at(4);
  Dict content{{"values", dense(arguments, std::nullopt, {})}};
  if (scheme.at(0).name() == "torch.per_tensor_affine" && scheme.at(1).value.is<double>()) {
    content.insert(content.end(),
                   {{"scale", scheme.at(1).value}, {"zero_point", scheme.at(2).integer()}});
  } else {
    content.insert(content.end(), {{"scale", part(scheme.at(1), depth)},
                                   {"zero_point", part(scheme.at(2), depth)},
                                   {"axis", scheme.at(3).integer()}});
  }
  return Tagged{"torch.quantized", std::move(content)};
}

}  // namespace ckptdb::formats::torch
