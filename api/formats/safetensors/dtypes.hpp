#pragma once

#include <string>

#include "ckptdb/tensor.hpp"

// safetensors counts the values of a 4- or 6-bit tensor, and ckptdb the items that pack them.
namespace ckptdb::formats::safetensors {

struct FileType {
  std::string dtype;
  Shape shape;
};

/// A tensor with no data yet. Throws Unsupported for an unknown dtype, and InvalidArgument for a
/// shape that is too large or does not end on a byte.
[[nodiscard]] Tensor tensor_of(const FileType& type);

/// Throws Unsupported if safetensors has no such dtype.
[[nodiscard]] FileType file_type_of(const TensorInfo& tensor);

}  // namespace ckptdb::formats::safetensors
