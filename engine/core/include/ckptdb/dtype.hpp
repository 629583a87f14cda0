/// @file
/// The types of a tensor's items. Their numbers are part of the file format, and never change.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ckptdb/export.hpp"

namespace ckptdb {

/// An item is always a whole number of bytes, and shapes count items. A type narrower than a byte
/// either takes a byte for each value (Int4) or packs several values into one item, lowest bits
/// first (Float4E2M1FnX2).
enum class DType : std::uint8_t {
  Bool = 1,
  Int8 = 2,
  Int16 = 3,
  Int32 = 4,
  Int64 = 5,
  UInt8 = 6,
  UInt16 = 7,
  UInt32 = 8,
  UInt64 = 9,
  Float16 = 10,
  BFloat16 = 11,
  Float32 = 12,
  Float64 = 13,
  Complex32 = 14,
  BComplex32 = 15,
  Complex64 = 16,
  Complex128 = 17,
  Float8E3M4 = 18,
  Float8E4M3 = 19,
  Float8E4M3B11Fnuz = 20,
  Float8E4M3Fn = 21,
  Float8E4M3Fnuz = 22,
  Float8E5M2 = 23,
  Float8E5M2Fnuz = 24,
  Float8E5M3Fnu = 25,
  Float8E8M0Fnu = 26,
  Float6E2M3Fn = 27,
  Float6E3M2Fn = 28,
  Float4E2M1Fn = 29,
  Float6E2M3FnX4 = 30,
  Float6E3M2FnX4 = 31,
  Float4E2M1FnX2 = 32,
  Int1 = 33,
  Int2 = 34,
  Int3 = 35,
  Int4 = 36,
  Int5 = 37,
  Int6 = 38,
  Int7 = 39,
  UInt1 = 40,
  UInt2 = 41,
  UInt3 = 42,
  UInt4 = 43,
  UInt5 = 44,
  UInt6 = 45,
  UInt7 = 46,
  Bits8 = 47,
  Bits16 = 48,
  Bits1X8 = 49,
  Bits2X4 = 50,
  Bits4X2 = 51,
  QInt8 = 52,
  QUInt8 = 53,
  QInt32 = 54,
  QUInt4X2 = 55,
  QUInt2X4 = 56,
};

/// Bytes in one item. Throws Unsupported for a number that names no dtype.
[[nodiscard]] CKPTDB_API std::uint64_t item_size(DType dtype);

/// The name that PyTorch and ml_dtypes use, such as "bfloat16". Throws as item_size() does.
[[nodiscard]] CKPTDB_API std::string_view dtype_name(DType dtype);

[[nodiscard]] CKPTDB_API std::optional<DType> find_dtype(std::string_view name) noexcept;

}  // namespace ckptdb
