#include "pickle/numpy.hpp"

#include <algorithm>
#include <array>

#include "common/gather.hpp"

namespace ckptdb::formats::pickle {
namespace {

constexpr std::string_view kReconstruct = "numpy.core.multiarray._reconstruct";
constexpr std::string_view kFromBuffer = "numpy.core.numeric._frombuffer";
constexpr std::string_view kScalar = "numpy.core.multiarray.scalar";

struct NumpyCode {
  std::string_view code;
  DType dtype;
};

constexpr auto kNumpyCodes = std::to_array<NumpyCode>({{"b1", DType::Bool},
                                                       {"i1", DType::Int8},
                                                       {"i2", DType::Int16},
                                                       {"i4", DType::Int32},
                                                       {"i8", DType::Int64},
                                                       {"u1", DType::UInt8},
                                                       {"u2", DType::UInt16},
                                                       {"u4", DType::UInt32},
                                                       {"u8", DType::UInt64},
                                                       {"f2", DType::Float16},
                                                       {"f4", DType::Float32},
                                                       {"f8", DType::Float64},
                                                       {"c8", DType::Complex64},
                                                       {"c16", DType::Complex128}});

DType dtype_in(const Pickle& pickle, const Object& object) {
  if (!object.is_call_of("numpy.dtype") || object.state == nullptr) {
    malformed("an array has no dtype");
  }
  const std::string code = pickle.text_of(object.argument(0));
  const std::string order = pickle.text_of(object.state->at(1));
  const auto* row = std::ranges::find(kNumpyCodes, code, &NumpyCode::code);
  if (row == kNumpyCodes.end() || order == ">") {
    unsupported("it has NumPy data of dtype {}, which is no plain little-endian number",
                quote(order + code));
  }
  return row->dtype;
}

Tensor array_of(const Blob& data, DType dtype, const Shape& shape, bool is_fortran) {
  if (byte_size(dtype, shape) != data.size) {
    malformed("an array's shape takes {} bytes, and it has {}", byte_size(dtype, shape), data.size);
  }
  Shape strides =
      row_major_steps(DType::UInt8, is_fortran ? Shape(shape.rbegin(), shape.rend()) : shape);
  if (is_fortran) {
    std::ranges::reverse(strides);
  }
  Tensor array = strided_tensor(data, dtype, shape, 0, strides);
  array.kind = "numpy.ndarray";
  return array;
}

}  // namespace

bool is_numpy_name(std::string_view name) {
  return name == kReconstruct || name == kFromBuffer || name == kScalar ||
         name == "numpy.ndarray" || name == "numpy.dtype";
}

std::optional<Tensor> numpy_array(const Pickle& pickle, const Object& object) {
  if (object.is_call_of(kFromBuffer)) {
    return array_of(pickle.bytes_of(object.argument(0)), dtype_in(pickle, object.argument(1)),
                    object.argument(2).lengths(), pickle.text_of(object.argument(3)) == "F");
  }
  if (!object.is_call_of(kReconstruct) || object.state == nullptr) {
    return std::nullopt;
  }
  const Object& state = *object.state;
  const DType dtype = dtype_in(pickle, state.at(2));
  return array_of(pickle.bytes_of(state.at(4)), dtype, state.at(1).lengths(), state.at(3).flag());
}

std::optional<Value> numpy_scalar(const Pickle& pickle, const Object& object) {
  if (!object.is_call_of(kScalar)) {
    return std::nullopt;
  }
  const DType dtype = dtype_in(pickle, object.argument(0));
  const Blob bytes = pickle.bytes_of(object.argument(1));
  if (bytes.size != item_size(dtype)) {
    malformed("a scalar of {} has {} bytes", dtype_name(dtype), bytes.size);
  }
  return Tagged{fmt::format("{}{}", kNumpyScalarTag, dtype_name(dtype)),
                copy_of(bytes.text(bytes.size))};
}

std::optional<std::string_view> numpy_code_of(DType dtype) {
  const auto* row = std::ranges::find(kNumpyCodes, dtype, &NumpyCode::dtype);
  return row != kNumpyCodes.end() ? std::optional(row->code) : std::nullopt;
}

}  // namespace ckptdb::formats::pickle
