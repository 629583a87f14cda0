#include "torch/tensors.hpp"

#include <algorithm>
#include <array>

#include "common/gather.hpp"

namespace ckptdb::formats::torch {
namespace {

using pickle::Kind;
using pickle::Object;

constexpr std::string_view kRebuild = "torch._utils._rebuild_";
constexpr std::string_view kFromType = "torch._tensor._rebuild_from_type_v2";
constexpr auto kRebuilt =
    std::to_array<std::string_view>({"tensor", "tensor_v2", "tensor_v3", "parameter",
                                     "parameter_with_state", "sparse_tensor", "qtensor"});
constexpr auto kOtherNames = std::to_array<std::string_view>(
    {"torch.Size", "torch.device", "torch.Tensor", "torch.nn.parameter.Parameter",
     "torch.serialization._get_layout", "torch.per_tensor_affine", "torch.per_channel_affine"});

/// A quantized storage is taken as its integers.
std::optional<DType> dtype_of_storage(std::string_view name) {
  static const std::map<std::string, DType, std::less<>> kStorages{
      {"Float", DType::Float32},
      {"Double", DType::Float64},
      {"Half", DType::Float16},
      {"BFloat16", DType::BFloat16},
      {"Long", DType::Int64},
      {"Int", DType::Int32},
      {"Short", DType::Int16},
      {"Char", DType::Int8},
      {"Byte", DType::UInt8},
      {"Bool", DType::Bool},
      {"ComplexFloat", DType::Complex64},
      {"ComplexDouble", DType::Complex128},
      {"QInt8", DType::Int8},
      {"QUInt8", DType::UInt8},
      {"QInt32", DType::Int32},
      {"Untyped", DType::UInt8}};
  constexpr std::string_view kSuffix = "Storage";
  for (const std::string_view module : {"torch.storage.", "torch.cuda.", "torch."}) {
    if (name.starts_with(module) && name.ends_with(kSuffix)) {
      const auto found =
          kStorages.find(name.substr(module.size(), name.size() - module.size() - kSuffix.size()));
      return found != kStorages.end() ? std::optional(found->second) : std::nullopt;
    }
  }
  return std::nullopt;
}

std::optional<DType> dtype_named(std::string_view name) {
  return name.starts_with("torch.") ? find_dtype(name.substr(name.find('.') + 1)) : std::nullopt;
}

bool is_rebuilder(std::string_view name) {
  return name == kFromType ||
         (name.starts_with(kRebuild) &&
          std::ranges::find(kRebuilt, name.substr(kRebuild.size())) != kRebuilt.end());
}

Tuple tuple_of(const Shape& lengths) {
  Tuple tuple;
  for (const std::uint64_t length : lengths) {
    tuple.items.emplace_back(static_cast<std::int64_t>(length));
  }
  return tuple;
}

}  // namespace

bool is_torch_name(std::string_view name) {
  return is_rebuilder(name) || dtype_of_storage(name) || dtype_named(name) ||
         std::ranges::find(kOtherNames, name) != kOtherNames.end();
}

bool makes_tensor(const Object& object) {
  return object.kind == Kind::Call && is_rebuilder(object.name());
}

StorageId::StorageId(const pickle::Pickle& pickle, const Object& persistent) {
  const auto found =
      persistent.kind == Kind::Persistent && pickle.text_of(persistent.argument(0)) == "storage"
          ? dtype_of_storage(persistent.argument(1).name())
          : std::nullopt;
  if (!found || persistent.argument(4).integer() < 0) {
    malformed("a tensor has no storage");
  }
  if (persistent.arguments->items.size() > 5 && !persistent.argument(5).is_none()) {
    unsupported("it has a view of a storage, which PyTorch wrote only before 0.4");
  }
  key = pickle.text_of(persistent.argument(2));
  dtype = *found;
  bytes = byte_size(dtype, {static_cast<std::uint64_t>(persistent.argument(4).integer())});
}

std::optional<Value> TensorMaker::make(const Object& object) {
  if (makes_tensor(object)) {
    return part(object, 0);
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

Value TensorMaker::part(const Object& call, int depth) {
  if (!makes_tensor(call)) {
    malformed("it has something else where a tensor belongs");
  }
  return rebuild(call.name(), *call.arguments, std::nullopt, depth + 1);
}

/// A tensor's Python attributes are left behind, as its hooks are.
Value TensorMaker::rebuild(const std::string& function, const Object& arguments,
                           std::optional<Role> role, int depth) {
  constexpr int kDeepest = 4;
  if (depth > kDeepest || !is_rebuilder(function)) {
    malformed("a tensor is made of {}", quote(function));
  }
  if (function == kFromType) {
    return rebuild(arguments.at(0).name(), arguments.at(2), role, depth + 1);
  }
  const std::string_view kind = std::string_view(function).substr(kRebuild.size());
  if (kind.starts_with("parameter")) {
    const Object& data = arguments.at(0);
    (void)data.argument(0);
    return rebuild(data.name(), *data.arguments, Role{true, arguments.at(1).flag()}, depth + 1);
  }
  if (kind == "sparse_tensor") {
    return sparse(arguments, role.value_or(Role()), depth);
  }
  if (kind == "qtensor") {
    return quantized(arguments, depth);
  }
  const bool has_dtype = kind == "tensor_v3";
  const std::size_t lazy_bits = has_dtype ? 7 : 6;
  if (arguments.items.size() > lazy_bits && !arguments.at(lazy_bits).items.empty()) {
    unsupported(
        "it has a lazily conjugated or negated tensor; call resolve_conj and resolve_neg before "
        "saving");
  }
  const auto dtype = has_dtype ? dtype_named(arguments.at(6).name()) : std::nullopt;
  if (has_dtype && !dtype) {
    malformed("a tensor has no dtype");
  }
  return dense(arguments, dtype,
               role.value_or(Role{false, kind != "tensor" && arguments.at(4).flag()}));
}

Value TensorMaker::dense(const Object& arguments, std::optional<DType> dtype, Role role) {
  const StorageId storage(pickle_, arguments.at(0));
  const auto offset = static_cast<std::uint64_t>(arguments.at(1).integer());
  const Shape shape = arguments.at(2).lengths();
  const Shape strides = arguments.at(3).lengths();
  Tensor tensor = strided_tensor(storages_.at(storage.key), dtype.value_or(storage.dtype), shape,
                                 offset, strides);
  tensor.kind = role.is_parameter ? "torch.nn.Parameter" : "torch.Tensor";
  if (role.is_parameter || role.requires_grad) {
    tensor.attributes["requires_grad"] = role.requires_grad;
  }
  if (byte_size(tensor.dtype, shape) == 0) {
    return tensor;
  }
  View view{storage.key, tensor.dtype, offset, shape, strides, tensor.kind, role.requires_grad};
  return views_.try_emplace(std::move(view), std::move(tensor)).first->second;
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
