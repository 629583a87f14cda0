#include "pickle/numpy.hpp"

#include <algorithm>
#include <array>
#include <numeric>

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

std::optional<NumpyType> type_in(const Pickle& pickle, const Object& object) {
  if (!object.is_call_of("numpy.dtype") || object.state == nullptr) {
    return std::nullopt;
  }
  constexpr std::string_view kExtension = "ml_dtypes.";
  if (const Object& code = object.argument(0); code.kind == Kind::Global) {
    const auto dtype = code.name().starts_with(kExtension)
                           ? find_dtype(code.name().substr(kExtension.size()))
                           : std::nullopt;
    return dtype ? std::optional(NumpyType{*dtype}) : std::nullopt;
  }
  return NumpyType::of_code(pickle.text_of(object.state->at(1)) +
                            pickle.text_of(object.argument(0)));
}

/// `data` is row-major in `stored`, and dimension `axes[n]` of that is dimension n of the array.
Tensor permuted(const NumpyType& type, const Blob& data, const Shape& stored, const Shape& axes) {
  if (byte_size(type.dtype, stored) != data.size) {
    malformed("an array's shape takes {} bytes, and it has {}", byte_size(type.dtype, stored),
              data.size);
  }
  Shape all(stored.size());
  std::iota(all.begin(), all.end(), 0);
  if (!std::ranges::is_permutation(axes, all)) {
    malformed("an array's order of axes does not fit its shape");
  }
  const Shape steps = row_major_steps(DType::UInt8, stored);
  Shape shape;
  Shape strides;
  for (const std::uint64_t axis : axes) {
    shape.push_back(stored[axis]);
    strides.push_back(steps[axis]);
  }
  Tensor array = strided_tensor(data, type.dtype, shape, 0, strides);
  array.kind = kNumpyKind;
  if (!type.is_big_endian) {
    return array;
  }
  const bool is_complex = type.dtype == DType::Complex64 || type.dtype == DType::Complex128;
  return with_items_changed(std::move(array), [word = item_size(type.dtype) / (is_complex ? 2 : 1)](
                                                  std::span<std::byte> items) {
    for (; items.size() >= word; items = items.subspan(word)) {
      std::ranges::reverse(items.first(word));
    }
  });
}

/// Protocol 5 keeps the bytes of any dense array as they lie in memory.
std::optional<Tensor> array_from_buffer(const Pickle& pickle, const Object& call) {
  const auto type = type_in(pickle, call.argument(1));
  if (!type) {
    return std::nullopt;
  }
  const Blob data = pickle.bytes_of(call.argument(0));
  const std::string order = pickle.text_of(call.argument(3));
  if (order == "K") {
    return permuted(*type, data, call.argument(2).lengths(), call.argument(4).lengths());
  }
  if (order != "C" && order != "F") {
    unsupported("an array has the order {}, which is unknown", quote(order));
  }
  return type->array_of(data, call.argument(2).lengths(), order == "F");
}

/// The text of a numpy.str_, which is pickled as UTF-32.
std::optional<std::string> text_scalar(const Pickle& pickle, const Object& call) {
  const Object& type = call.argument(0);
  if (!type.is_call_of("numpy.dtype") || !type.argument(0).is_text() ||
      !pickle.text_of(type.argument(0)).starts_with('U')) {
    return std::nullopt;
  }
  const Blob bytes = pickle.bytes_of(call.argument(1));
  if (bytes.size > limits::kNameBytes) {
    return std::nullopt;
  }
  std::u32string wide;
  for (Cursor in(bytes); in.left() > 0;) {
    wide += static_cast<char32_t>(in.fixed<std::uint32_t>());
  }
  try {
    const std::string text = Path(wide);  // The standard library's one converter to UTF-8.
    return is_utf8(text) ? std::optional(text) : std::nullopt;
  } catch (const std::filesystem::filesystem_error&) {
    return std::nullopt;
  }
}

}  // namespace

std::optional<NumpyType> NumpyType::of_code(std::string_view code) {
  if (code.find_first_of("<>|=") != 0) {
    return std::nullopt;
  }
  const auto* row = std::ranges::find(kNumpyCodes, code.substr(1), &NumpyCode::code);
  return row != kNumpyCodes.end() ? std::optional(NumpyType{row->dtype, code[0] == '>'})
                                  : std::nullopt;
}

std::optional<std::string> NumpyType::code_of(DType dtype) {
  const auto* row = std::ranges::find(kNumpyCodes, dtype, &NumpyCode::dtype);
  if (row == kNumpyCodes.end()) {
    return std::nullopt;
  }
  return (item_size(dtype) == 1 ? "|" : "<") + std::string(row->code);
}

Tensor NumpyType::array_of(const Blob& data, const Shape& shape, bool is_fortran) const {
  Shape stored = shape;
  Shape axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (is_fortran) {
    std::ranges::reverse(stored);
    std::ranges::reverse(axes);
  }
  return permuted(*this, data, stored, axes);
}

bool makes_array(const Object& object) {
  return object.is_call_of(kFromBuffer) ||
         (object.is_call_of(kReconstruct) && object.state != nullptr);
}

std::optional<Tensor> numpy_array(const Pickle& pickle, const Object& object) {
  if (!makes_array(object)) {
    return std::nullopt;
  }
  if (object.is_call_of(kFromBuffer)) {
    return array_from_buffer(pickle, object);
  }
  const Object& state = *object.state;
  const auto type = type_in(pickle, state.at(2));
  if (!type) {
    return std::nullopt;
  }
  return type->array_of(pickle.bytes_of(state.at(4)), state.at(1).lengths(), state.at(3).flag());
}

std::optional<Value> numpy_scalar(const Pickle& pickle, const Object& object) {
  if (auto text = object.is_call_of(kScalar) ? text_scalar(pickle, object) : std::nullopt) {
    return Tagged{fmt::format("{}str_", kNumpyScalarTag), std::move(*text)};
  }
  const auto type = object.is_call_of(kScalar) ? type_in(pickle, object.argument(0)) : std::nullopt;
  if (!type) {
    return std::nullopt;
  }
  const Blob bytes =
      Blob::of_tensor(type->array_of(pickle.bytes_of(object.argument(1)), {}, false));
  return Tagged{fmt::format("{}{}", kNumpyScalarTag, dtype_name(type->dtype)),
                copy_of(bytes.text(bytes.size))};
}

}  // namespace ckptdb::formats::pickle
