#pragma once

#include <string>

#include "common/blob.hpp"

namespace ckptdb::formats::paddle {

/// What comes before a tensor's data in a file of parameters.
struct RecordHeader {
  DType dtype;
  Shape shape;
  std::string bytes;  ///< All of it, with any levels of detail.

  /// Throws Corruption or Unsupported.
  [[nodiscard]] static RecordHeader read(Cursor& in);
};

/// From a TensorDesc message. A length that is not known comes out negative.
[[nodiscard]] std::vector<std::int64_t> dims_in(std::string_view description);

}  // namespace ckptdb::formats::paddle
