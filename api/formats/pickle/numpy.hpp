#pragma once

// Recognises NumPy's arrays and scalars in a pickle. A dtype that is not a plain little-endian
// number throws Unsupported.

#include <optional>

#include "pickle/reader.hpp"

namespace ckptdb::formats::pickle {

[[nodiscard]] bool is_numpy_name(std::string_view name);
/// Nothing if `object` is no array.
[[nodiscard]] std::optional<Tensor> numpy_array(const Pickle& pickle, const Object& object);
[[nodiscard]] std::optional<Value> numpy_scalar(const Pickle& pickle, const Object& object);
/// As "f4", if NumPy has the dtype.
[[nodiscard]] std::optional<std::string_view> numpy_code_of(DType dtype);

}  // namespace ckptdb::formats::pickle
