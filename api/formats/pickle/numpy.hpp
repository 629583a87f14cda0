#pragma once

// NumPy's plain numbers: the codes of their dtypes, and their arrays and scalars in a pickle.

#include <optional>
#include <string>
#include <string_view>

#include "pickle/reader.hpp"

namespace ckptdb::formats::pickle {

struct NumpyType {
  DType dtype;
  bool is_big_endian = false;

  /// From a code such as "<f4". Nothing if it is of no plain number.
  [[nodiscard]] static std::optional<NumpyType> of_code(std::string_view code);
  /// The little-endian code, if NumPy has the dtype.
  [[nodiscard]] static std::optional<std::string> code_of(DType dtype);

  /// Throws Corruption unless the shape takes exactly the bytes of `data`.
  [[nodiscard]] Tensor array_of(const Blob& data, const Shape& shape, bool is_fortran) const;
};

// Each gives nothing if `object` is something else, or has a dtype that is no plain number.
[[nodiscard]] std::optional<Tensor> numpy_array(const Pickle& pickle, const Object& object);
[[nodiscard]] std::optional<Value> numpy_scalar(const Pickle& pickle, const Object& object);

/// Whether the object is a call that makes an array of any dtype.
[[nodiscard]] bool makes_array(const Object& object);

}  // namespace ckptdb::formats::pickle
