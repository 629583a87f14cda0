#include "common/cast.hpp"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "common/converter.hpp"

namespace ckptdb::formats {
namespace {

constexpr std::uint32_t kFloatSign = 0x8000'0000;
constexpr std::uint32_t kFloatInfinity = 0x7f80'0000;

/// Drops the lowest bits of a magnitude.
std::uint32_t rounded(std::uint32_t bits, unsigned dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1U)) >> dropped;
}

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    bits = static_cast<std::uint16_t>(std::isnan(value) ? all >> 16U | 0x40U : rounded(all, 16));
  }
  explicit operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16U); }

  std::uint16_t bits;
};

struct Float16 {
  static constexpr std::uint32_t kInfinity = 0x7c00;
  static constexpr std::uint32_t kLeastNormal = 0x0400;
  static constexpr unsigned kFewerBits = 13;
  /// The difference between the biases of the two exponents, where a float has its exponent.
  static constexpr std::uint32_t kRebias = (127U - 15U) << 23U;

  Float16() = default;
  explicit Float16(float value) {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = all & ~kFloatSign;
    // The spacing of floats from 0.5 up is that of the subnormals, so a sum rounds to them.
    const std::uint32_t half = size > kFloatInfinity ? kInfinity | 0x200U
                               : size < kRebias + (kLeastNormal << kFewerBits)
                                   ? std::bit_cast<std::uint32_t>(std::abs(value) + 0.5F) -
                                         std::bit_cast<std::uint32_t>(0.5F)
                                   : std::min(rounded(size - kRebias, kFewerBits), kInfinity);
    bits = static_cast<std::uint16_t>((all & kFloatSign) >> 16U | half);
  }
  explicit operator float() const {
    const std::uint32_t size = bits & 0x7fffU;
    const float magnitude = size < kLeastNormal ? static_cast<float>(size) * 0x1p-24F
                            : size < kInfinity
                                ? std::bit_cast<float>((size << kFewerBits) + kRebias)
                                : std::bit_cast<float>(size << kFewerBits | kFloatInfinity);
    return size != bits ? -magnitude : magnitude;
  }

  std::uint16_t bits;
};

template <typename Visit>
bool with_type_of(DType dtype, const Visit& visit) {
  return dtype == DType::Float16    ? visit(Float16())
         : dtype == DType::BFloat16 ? visit(BFloat16())
         : dtype == DType::Float32  ? visit(float{})
                                    : visit(double{});
}

/// An inexact result gets an odd last bit, so that rounding it again is as rounding only once.
float rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (!std::isfinite(nearest) || double{nearest} == value) {
    return nearest;
  }
  const auto bits = std::bit_cast<std::uint32_t>(nearest);
  return std::bit_cast<float>((std::abs(double{nearest}) > std::abs(value) ? bits - 1 : bits) | 1U);
}

/// Returns whether every finite value has stayed so. Everything passes through a float.
template <typename From, typename To>
bool cast_each(std::span<const std::byte> items, std::span<std::byte> out) {
  using Exact = std::conditional_t<std::same_as<From, double>, double, float>;
  bool has_overflowed = false;
  for (std::size_t at = 0; at < items.size() / sizeof(From); ++at) {
    From item;
    std::memcpy(&item, items.data() + at * sizeof(From), sizeof(From));
    auto single = static_cast<float>(item);
    if constexpr (std::same_as<From, double> && sizeof(To) < sizeof(float)) {
      single = rounded_to_odd(item);
    }
    const auto cast = static_cast<To>(single);
    has_overflowed |= std::isinf(static_cast<float>(cast)) && !std::isinf(static_cast<Exact>(item));
    std::memcpy(out.data() + at * sizeof(To), &cast, sizeof(To));
  }
  return !has_overflowed;
}

}  // namespace

bool can_be_cast(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::BFloat16 || dtype == DType::Float32 ||
         dtype == DType::Float64;
}

void cast_items(std::string_view name, DType from, std::span<const std::byte> items, DType to,
                std::span<std::byte> out) {
  if (from == to) {
    std::ranges::copy(items, out.begin());
    return;
  }
  const bool fits = with_type_of(from, [&]<typename From>(From /*unused*/) {
    return with_type_of(
        to, [&]<typename To>(To /*unused*/) { return cast_each<From, To>(items, out); });
  });
  if (!fits) {
    unsupported("{} has a value that is too large for {}", quote(name), dtype_name(to));
  }
}

}  // namespace ckptdb::formats
