#pragma once

#include <optional>
#include <string>

#include "pickle/reader.hpp"

// NumPy's arrays and scalars, as it pickles them. Each function throws Unsupported for a dtype that
// is not a plain little-endian number.

namespace ckptdb::formats::pickle {

[[nodiscard]] bool is_numpy_name(std::string_view name);
/// Nothing if `object` is no array.
[[nodiscard]] std::optional<Tensor> numpy_array(const Pickle& pickle, const Object& object);
[[nodiscard]] std::optional<Value> numpy_scalar(const Pickle& pickle, const Object& object);
/// As "f4", if NumPy has the dtype.
[[nodiscard]] std::optional<std::string_view> numpy_code_of(DType dtype);

}  // namespace ckptdb::formats::pickle
