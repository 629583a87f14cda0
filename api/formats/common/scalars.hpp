#pragma once

// One item of a tensor as a plain value.

#include "ckptdb/value.hpp"

namespace ckptdb::formats {

/// A bool, an integer, a float or a complex number. The bytes themselves for any other dtype.
[[nodiscard]] Value number_in(DType dtype, const Bytes& item);

}  // namespace ckptdb::formats
