#pragma once

// One array as NumPy saves it: a header that is a Python literal, and then the items.

#include <string>

#include "common/output_plan.hpp"

namespace ckptdb::formats::npz {

inline constexpr std::string_view kArrayMagic = "\x93NUMPY";
inline constexpr std::string_view kArraySuffix = ".npy";

/// A tensor, if its items are plain numbers. Text becomes strings, nested in a list for each
/// dimension, objects are read as a pickle is, and anything else is a record with its bytes. `name`
/// is where a value that is no tensor will stand. Throws Corruption or Unsupported.
[[nodiscard]] Value read_array(const Blob& file, const std::string& name);

/// Throws Unsupported for a dtype that NumPy lacks.
void write_array(const TensorInfo& tensor, OutputFile& out);

}  // namespace ckptdb::formats::npz
