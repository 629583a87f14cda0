#pragma once

// An entry of a TensorFlow bundle's index gives one tensor's type, shape, place and checksum.
// Decoding an entry does not check that place against the shards.

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "common/type_codes.hpp"

namespace ckptdb::formats::tensorflow {

inline constexpr std::int64_t kStringType = 7;
inline constexpr std::int64_t kVariantType = 21;
inline constexpr auto kDataTypes = std::to_array<TypeCode>(
    {{1, DType::Float32},     {2, DType::Float64},      {3, DType::Int32},
     {4, DType::UInt8},       {5, DType::Int16},        {6, DType::Int8},
     {8, DType::Complex64},   {9, DType::Int64},        {10, DType::Bool},
     {11, DType::QInt8},      {12, DType::QUInt8},      {13, DType::QInt32},
     {14, DType::BFloat16},   {17, DType::UInt16},      {18, DType::Complex128},
     {19, DType::Float16},    {22, DType::UInt32},      {23, DType::UInt64},
     {24, DType::Float8E5M2}, {25, DType::Float8E4M3Fn}});
inline constexpr TypeCodes kTensorTypes{"TensorFlow", kDataTypes};

struct Entry {
  struct Extent {
    std::int64_t start;
    std::int64_t length;  ///< -1 for all of its dimension.
  };

  std::int64_t type = 0;
  Shape shape{};
  std::uint64_t shard = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint32_t checksum = 0;
  /// If it has any, its data lies under their keys.
  std::vector<std::vector<Extent>> slices{};

  /// Throws Corruption.
  [[nodiscard]] static Entry decode(std::string_view message);
  /// It has no slices, and is in the first shard.
  [[nodiscard]] std::string encode() const;
};

[[nodiscard]] std::string slice_key(std::string_view name, std::span<const Entry::Extent> slice);

}  // namespace ckptdb::formats::tensorflow
