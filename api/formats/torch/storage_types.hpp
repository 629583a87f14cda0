#pragma once

// PyTorch's classes of storage, by which a pickle gives the dtype of a tensor. Newer dtypes have no
// class, and use an untyped storage.

#include <array>
#include <string_view>

#include "ckptdb/dtype.hpp"

namespace ckptdb::formats::torch {

struct StorageType {
  std::string_view name;  ///< Without "Storage".
  DType dtype;            ///< Of its items, which for a quantized storage are integers.
  bool is_quantized = false;
};

inline constexpr auto kStorageTypes = std::to_array<StorageType>({
    {"Float", DType::Float32},
    {"Double", DType::Float64},
    {"Half", DType::Float16},
    {"BFloat16", DType::BFloat16},
    {"Long", DType::Int64},
    {"Int", DType::Int32},
    {"Short", DType::Int16},
    {"Char", DType::Int8},
    {"Byte", DType::UInt8},
    {"Bool", DType::Bool},
    {"ComplexFloat", DType::Complex64},
    {"ComplexDouble", DType::Complex128},
    {"QInt8", DType::Int8, true},
    {"QUInt8", DType::UInt8, true},
    {"QInt32", DType::Int32, true},
});

}  // namespace ckptdb::formats::torch
