#include "safetensors/dtypes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "ckptdb/error.hpp"
#include "ckptdb/internal/quote.hpp"

namespace ckptdb::formats::safetensors {
namespace {

struct Row {
  std::string_view name;
  DType dtype;
  std::uint64_t values_per_item = 1;
};

constexpr auto kRows = std::to_array<Row>({
    {"BOOL", DType::Bool},
    {"U8", DType::UInt8},
    {"U16", DType::UInt16},
    {"U32", DType::UInt32},
    {"U64", DType::UInt64},
    {"I8", DType::Int8},
    {"I16", DType::Int16},
    {"I32", DType::Int32},
    {"I64", DType::Int64},
    {"F16", DType::Float16},
    {"BF16", DType::BFloat16},
    {"F32", DType::Float32},
    {"F64", DType::Float64},
    {"C64", DType::Complex64},
    {"F8_E4M3", DType::Float8E4M3Fn},
    {"F8_E4M3FNUZ", DType::Float8E4M3Fnuz},
    {"F8_E5M2", DType::Float8E5M2},
    {"F8_E5M2FNUZ", DType::Float8E5M2Fnuz},
    {"F8_E8M0", DType::Float8E8M0Fnu},
    {"F4", DType::Float4E2M1FnX2, 2},
    {"F6_E2M3", DType::Float6E2M3FnX4, 4},
    {"F6_E3M2", DType::Float6E3M2FnX4, 4},
});

/// Keeps the shape of a packed tensor whose rows do not end on a byte, and so is stored flat.
constexpr std::string_view kUnpackedShape = "unpacked_shape";

}  // namespace

Tensor tensor_of(const FileType& type) {
  const auto* row = std::ranges::find(kRows, type.dtype, &Row::name);
  if (row == kRows.end()) {
    throw Error(ErrorCode::Unsupported, fmt::format("the dtype {} is unknown", quote(type.dtype)));
  }
  Tensor tensor{.dtype = row->dtype, .shape = type.shape};
  const std::uint64_t values = byte_size(DType::UInt8, type.shape);
  if (values % row->values_per_item != 0) {
    throw Error(ErrorCode::InvalidArgument, "its values do not fill whole bytes");
  }
  if (row->values_per_item > 1 && type.shape.back() % row->values_per_item == 0) {
    tensor.shape.back() /= row->values_per_item;
  } else if (row->values_per_item > 1) {
    tensor.shape = {values / row->values_per_item};
    tensor.attributes.emplace(kUnpackedShape,
                              std::vector<std::int64_t>(type.shape.begin(), type.shape.end()));
  }
  return tensor;
}

FileType file_type_of(const TensorInfo& tensor) {
  const auto* row = std::ranges::find(kRows, tensor.dtype, &Row::dtype);
  if (row == kRows.end()) {
    throw Error(ErrorCode::Unsupported, fmt::format("{} is {}, which safetensors cannot hold",
                                                    quote(tensor.name), dtype_name(tensor.dtype)));
  }
  FileType type{std::string(row->name), tensor.shape};
  if (row->values_per_item == 1) {
    return type;
  }
  if (type.shape.empty()) {
    type.shape = {1};
  }
  type.shape.back() *= row->values_per_item;
  if (const auto kept = tensor.attributes.find(kUnpackedShape); kept != tensor.attributes.end()) {
    if (const auto* lengths = std::get_if<std::vector<std::int64_t>>(&kept->second)) {
      const Shape unpacked(lengths->begin(), lengths->end());
      if (byte_size(DType::UInt8, unpacked) == byte_size(DType::UInt8, type.shape)) {
        type.shape = unpacked;
      }
    }
  }
  return type;
}

}  // namespace ckptdb::formats::safetensors
