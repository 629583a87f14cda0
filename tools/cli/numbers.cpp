#include "numbers.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <optional>

namespace ckptdb::cli {
namespace {

/// Where a small float keeps NaN and infinity.
enum class Specials : std::uint8_t { Ieee, NanAtAllOnes, NanAtMinusZero, None };

struct SmallFloat {
  unsigned exponent_bits;
  unsigned mantissa_bits;
  int bias;
  Specials specials;
  bool has_sign = true;

  [[nodiscard]] unsigned bits() const { return exponent_bits + mantissa_bits + (has_sign ? 1 : 0); }

  [[nodiscard]] double value_of(unsigned code) const {
    const unsigned sign_bit = 1U << (exponent_bits + mantissa_bits);
    const unsigned size = code & (sign_bit - 1);
    const unsigned exponent = size >> mantissa_bits;
    const unsigned mantissa = size - (exponent << mantissa_bits);
    const bool is_special = specials == Specials::Ieee && exponent + 1 == 1U << exponent_bits;
    if ((is_special && mantissa != 0) ||
        (specials == Specials::NanAtMinusZero && code == sign_bit) ||
        (specials == Specials::NanAtAllOnes && size == sign_bit - 1)) {
      return std::numeric_limits<double>::quiet_NaN();
    }
    const bool is_subnormal = exponent == 0 && mantissa_bits > 0;
    const double magnitude =
        is_special
            ? std::numeric_limits<double>::infinity()
            : std::ldexp(is_subnormal ? 2 * mantissa : (1U << mantissa_bits) + mantissa,
                         static_cast<int>(exponent) - bias - static_cast<int>(mantissa_bits));
    return code >= sign_bit ? -magnitude : magnitude;
  }
};

std::optional<SmallFloat> small_float_in(DType dtype) {
  using enum DType;
  using enum Specials;
  static const std::map<DType, SmallFloat> kFloats{
      {Float16, {5, 10, 15, Ieee}},
      {Complex32, {5, 10, 15, Ieee}},
      {BFloat16, {8, 7, 127, Ieee}},
      {BComplex32, {8, 7, 127, Ieee}},
      {Float8E3M4, {3, 4, 3, Ieee}},
      {Float8E4M3, {4, 3, 7, Ieee}},
      {Float8E4M3B11Fnuz, {4, 3, 11, NanAtMinusZero}},
      {Float8E4M3Fn, {4, 3, 7, NanAtAllOnes}},
      {Float8E4M3Fnuz, {4, 3, 8, NanAtMinusZero}},
      {Float8E5M2, {5, 2, 15, Ieee}},
      {Float8E5M2Fnuz, {5, 2, 16, NanAtMinusZero}},
      {Float8E5M3Fnu, {5, 3, 15, NanAtAllOnes, false}},
      {Float8E8M0Fnu, {8, 0, 127, NanAtAllOnes, false}},
      {Float6E2M3Fn, {2, 3, 1, None}},
      {Float6E2M3FnX4, {2, 3, 1, None}},
      {Float6E3M2Fn, {3, 2, 3, None}},
      {Float6E3M2FnX4, {3, 2, 3, None}},
      {Float4E2M1Fn, {2, 1, 1, None}},
      {Float4E2M1FnX2, {2, 1, 1, None}}};
  const auto found = kFloats.find(dtype);
  return found != kFloats.end() ? std::optional(found->second) : std::nullopt;
}

std::size_t numbers_in(DType dtype) {
  using enum DType;
  switch (dtype) {
    case Complex32:
    case BComplex32:
    case Complex64:
    case Complex128:
    case Float4E2M1FnX2:
    case Bits4X2:
    case QUInt4X2:
      return 2;
    case Float6E2M3FnX4:
    case Float6E3M2FnX4:
    case Bits2X4:
    case QUInt2X4:
      return 4;
    case Bits1X8:
      return 8;
    default:
      return 1;
  }
}

template <typename T>
T load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <typename T, typename Convert>
void convert_each(const std::byte* bytes, std::span<double> numbers, const Convert& convert) {
  for (std::size_t at = 0; at < numbers.size(); ++at) {
    numbers[at] = convert(load<T>(bytes + at * sizeof(T)));
  }
}

}  // namespace

const NumberReader& NumberReader::of(DType dtype) {
  static std::map<DType, NumberReader> readers;
  return (readers.contains(dtype) ? readers.find(dtype)
                                  : readers.emplace(dtype, NumberReader(dtype)).first)
      ->second;
}

NumberReader::NumberReader(DType dtype)
    : dtype_(dtype),
      item_size_(item_size(dtype)),
      count_(numbers_in(dtype)),
      bits_(static_cast<unsigned>(8 * item_size_ / count_)) {
  using enum DType;
  const auto small = small_float_in(dtype);
  const auto number_from = [&](DType first) {
    return 1 + static_cast<unsigned>(dtype) - static_cast<unsigned>(first);
  };
  const bool is_narrow_signed = dtype >= Int1 && dtype <= Int7;
  const unsigned used = small                              ? small->bits()
                        : is_narrow_signed                 ? number_from(Int1)
                        : dtype >= UInt1 && dtype <= UInt7 ? number_from(UInt1)
                                                           : bits_;
  is_float_ = small || (dtype >= Float16 && dtype <= Complex128);
  is_signed_ =
      is_narrow_signed || (dtype >= Int8 && dtype <= Int64) || dtype == QInt8 || dtype == QInt32;
  for (unsigned all = 0; bits_ <= 16 && all < 1U << bits_; ++all) {
    const unsigned code = all & ((1U << used) - 1);
    const bool is_negative = is_signed_ && code >> (used - 1) != 0;
    table_.push_back(small ? small->value_of(code)
                           : code - (is_negative ? std::ldexp(1, static_cast<int>(used)) : 0));
  }
}

void NumberReader::read(std::span<const std::byte> items, std::vector<double>& numbers) const {
  numbers.resize(items.size() / item_size_ * count_);
  const auto look_up = [&](unsigned code) { return table_[code]; };
  const auto widen = [](auto number) { return static_cast<double>(number); };
  const std::byte* bytes = items.data();
  if (bits_ < 8) {
    for (std::size_t at = 0; at < numbers.size(); ++at) {
      std::uint32_t item = 0;
      std::memcpy(&item, bytes + at / count_ * item_size_, item_size_);
      numbers[at] = table_[item >> (at % count_ * bits_) & ((1U << bits_) - 1)];
    }
  } else if (bits_ <= 16) {
    bits_ == 8 ? convert_each<std::uint8_t>(bytes, numbers, look_up)
               : convert_each<std::uint16_t>(bytes, numbers, look_up);
  } else if (is_float_) {
    bits_ == 32 ? convert_each<float>(bytes, numbers, widen)
                : convert_each<double>(bytes, numbers, widen);
  } else if (is_signed_) {
    bits_ == 32 ? convert_each<std::int32_t>(bytes, numbers, widen)
                : convert_each<std::int64_t>(bytes, numbers, widen);
  } else {
    bits_ == 32 ? convert_each<std::uint32_t>(bytes, numbers, widen)
                : convert_each<std::uint64_t>(bytes, numbers, widen);
  }
}

Json NumberReader::json_of(std::span<const std::byte> item) const {
  if (!is_float_ && bits_ == 64) {
    return is_signed_ ? Json(load<std::int64_t>(item.data()))
                      : Json(load<std::uint64_t>(item.data()));
  }
  std::vector<double> numbers;
  read(item, numbers);
  Json::Array list;
  for (const double number : numbers) {
    list.push_back(is_float_               ? cli::json_of(number)
                   : dtype_ == DType::Bool ? Json(number != 0)
                                           : Json(static_cast<std::int64_t>(number)));
  }
  return count_ == 1 ? list[0] : Json(std::move(list));
}

}  // namespace ckptdb::cli
