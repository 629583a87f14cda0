#pragma once

// Translates between dtypes and the numbers by which a foreign format knows them. A dtype or a
// number with no counterpart throws Unsupported.

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "common/converter.hpp"

namespace ckptdb::formats {

struct TypeCode {
  std::int64_t code;
  DType dtype;
};

struct TypeCodes {
  std::string_view format;
  std::span<const TypeCode> rows;

  [[nodiscard]] DType dtype_of(std::int64_t code) const {
    const auto row = std::ranges::find(rows, code, &TypeCode::code);
    if (row == rows.end()) {
      unsupported("it has a tensor of type {}, which is unknown or no plain number", code);
    }
    return row->dtype;
  }

  [[nodiscard]] std::int64_t code_of(const TensorInfo& tensor) const {
    const auto row = std::ranges::find(rows, tensor.dtype, &TypeCode::dtype);
    if (row == rows.end()) {
      unsupported("{} is {}, which {} cannot hold", quote(tensor.name), dtype_name(tensor.dtype),
                  format);
    }
    return row->code;
  }
};

}  // namespace ckptdb::formats
