#include "ckptdb/dtype.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/word_size.hpp"

namespace ckptdb {
namespace {

struct Traits {
  DType dtype;
  std::string_view name;
  std::uint8_t item_size;
  std::uint8_t word_size;
};

constexpr auto kTraits = std::to_array<Traits>({
    {DType::Bool, "bool", 1, 1},
    {DType::Int8, "int8", 1, 1},
    {DType::Int16, "int16", 2, 2},
    {DType::Int32, "int32", 4, 4},
    {DType::Int64, "int64", 8, 8},
    {DType::UInt8, "uint8", 1, 1},
    {DType::UInt16, "uint16", 2, 2},
    {DType::UInt32, "uint32", 4, 4},
    {DType::UInt64, "uint64", 8, 8},
    {DType::Float16, "float16", 2, 2},
    {DType::BFloat16, "bfloat16", 2, 2},
    {DType::Float32, "float32", 4, 4},
    {DType::Float64, "float64", 8, 8},
    {DType::Complex32, "complex32", 4, 2},
    {DType::BComplex32, "bcomplex32", 4, 2},
    {DType::Complex64, "complex64", 8, 4},
    {DType::Complex128, "complex128", 16, 8},
    {DType::Float8E3M4, "float8_e3m4", 1, 1},
    {DType::Float8E4M3, "float8_e4m3", 1, 1},
    {DType::Float8E4M3B11Fnuz, "float8_e4m3b11fnuz", 1, 1},
    {DType::Float8E4M3Fn, "float8_e4m3fn", 1, 1},
    {DType::Float8E4M3Fnuz, "float8_e4m3fnuz", 1, 1},
    {DType::Float8E5M2, "float8_e5m2", 1, 1},
    {DType::Float8E5M2Fnuz, "float8_e5m2fnuz", 1, 1},
    {DType::Float8E5M3Fnu, "float8_e5m3fnu", 1, 1},
    {DType::Float8E8M0Fnu, "float8_e8m0fnu", 1, 1},
    {DType::Float6E2M3Fn, "float6_e2m3fn", 1, 1},
    {DType::Float6E3M2Fn, "float6_e3m2fn", 1, 1},
    {DType::Float4E2M1Fn, "float4_e2m1fn", 1, 1},
    {DType::Float6E2M3FnX4, "float6_e2m3fn_x4", 3, 1},
    {DType::Float6E3M2FnX4, "float6_e3m2fn_x4", 3, 1},
    {DType::Float4E2M1FnX2, "float4_e2m1fn_x2", 1, 1},
    {DType::Int1, "int1", 1, 1},
    {DType::Int2, "int2", 1, 1},
    {DType::Int3, "int3", 1, 1},
    {DType::Int4, "int4", 1, 1},
    {DType::Int5, "int5", 1, 1},
    {DType::Int6, "int6", 1, 1},
    {DType::Int7, "int7", 1, 1},
    {DType::UInt1, "uint1", 1, 1},
    {DType::UInt2, "uint2", 1, 1},
    {DType::UInt3, "uint3", 1, 1},
    {DType::UInt4, "uint4", 1, 1},
    {DType::UInt5, "uint5", 1, 1},
    {DType::UInt6, "uint6", 1, 1},
    {DType::UInt7, "uint7", 1, 1},
    {DType::Bits8, "bits8", 1, 1},
    {DType::Bits16, "bits16", 2, 2},
    {DType::Bits1X8, "bits1x8", 1, 1},
    {DType::Bits2X4, "bits2x4", 1, 1},
    {DType::Bits4X2, "bits4x2", 1, 1},
    {DType::QInt8, "qint8", 1, 1},
    {DType::QUInt8, "quint8", 1, 1},
    {DType::QInt32, "qint32", 4, 4},
    {DType::QUInt4X2, "quint4x2", 1, 1},
    {DType::QUInt2X4, "quint2x4", 1, 1},
});

constexpr std::size_t position(DType dtype) { return static_cast<std::size_t>(dtype) - 1; }

static_assert(std::all_of(kTraits.begin(), kTraits.end(),
                          [](const Traits& row) { return &kTraits[position(row.dtype)] == &row; }));

const Traits& traits(DType dtype) {
  if (position(dtype) >= kTraits.size()) {
    engine::fail(ErrorCode::Unsupported, "this version of ckptdb does not know dtype number {}",
                 static_cast<unsigned>(dtype));
  }
  return kTraits[position(dtype)];
}

}  // namespace

std::uint64_t item_size(DType dtype) { return traits(dtype).item_size; }

bool engine::is_wide_float(DType dtype) {
  return dtype >= DType::Float16 && dtype <= DType::Complex128;
}

std::uint64_t engine::word_size(DType dtype) { return traits(dtype).word_size; }

std::string_view dtype_name(DType dtype) { return traits(dtype).name; }

std::optional<DType> find_dtype(std::string_view name) noexcept {
  const auto* found = std::ranges::find(kTraits, name, &Traits::name);
  return found == kTraits.end() ? std::nullopt : std::optional(found->dtype);
}

}  // namespace ckptdb
