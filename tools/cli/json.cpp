#include "json.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <utility>

namespace ckptdb::cli {
namespace {

Json plain(double number) { return json_of(number); }

template <typename T>
Json plain(const T& value) {
  return value;
}

template <typename T>
Json plain(const std::vector<T>& items) {
  Json::Array list;
  for (const T& item : items) {
    list.push_back(plain(item));
  }
  return list;
}

/// A positive number as digits times a power of ten, by Loitsch's Grisu2. For one number in a
/// thousand, fmt would choose other digits than the command has always printed.
std::pair<std::uint64_t, int> decimal_of(double number) {
  using Wide = __uint128_t;
  const int exponent = std::max(std::ilogb(number), -1022) - 54;
  const auto middle = static_cast<std::uint64_t>(std::ldexp(number, -exponent));
  const int shift = std::countl_zero(middle + 2);
  // Scaling by this power of ten leaves 32 to 60 bits after the point.
  const int scale =
      (static_cast<int>(std::ceil((shift - exponent - 61) * std::log10(2.0))) + 307) / 8 * 8 - 300;
  int scale_bits = 0;
  const long double fraction = std::frexp(std::stold(fmt::format("1e{}", scale)), &scale_bits);
  const auto factor = static_cast<std::uint64_t>(std::round(std::ldexp(fraction, 64)));
  const auto scaled = [&](std::uint64_t x) {
    return (Wide{x << shift} * factor + (1ULL << 63U)) >> 64U;
  };

  // Whatever lies at most `width` below `top` reads back as the number.
  const bool is_power_of_two = middle == 1ULL << 54U && exponent > -1076;
  Wide top = scaled(middle + 2) - 1;
  Wide width = top - scaled(middle - (is_power_of_two ? 1 : 2)) - 1;
  Wide distance = top - scaled(middle);
  Wide unit = Wide{1'000'000'000} << (shift - exponent - scale_bits);
  int power = 9 - scale;
  for (; top % unit > width; --power) {
    if (power + scale > 0) {
      unit /= 10;
    } else {
      top *= 10, width *= 10, distance *= 10;
    }
  }
  auto digits = static_cast<std::uint64_t>(top / unit);
  for (Wide rest = top % unit; rest + unit <= width && 2 * rest + unit < 2 * distance;
       rest += unit) {
    --digits;
  }
  return {digits, power};
}

/// With a point or an exponent, so that a reader takes it for a float.
std::string float_text(double number) {
  if (std::signbit(number)) {
    return "-" + float_text(-number);
  }
  const auto [digits, power] = number == 0 ? std::pair<std::uint64_t, int>() : decimal_of(number);
  std::string text = std::to_string(digits);
  const int point = static_cast<int>(text.size()) + power;
  if (point < -3 || point > 15) {
    return fmt::format("{}e{:+03}", text.insert(1, text.size() > 1 ? "." : ""), point - 1);
  }
  return power >= 0  ? fmt::format("{:0<{}}.0", text, point)
         : point > 0 ? text.insert(static_cast<std::size_t>(point), ".")
                     : fmt::format("0.{:0>{}}", text, -power);
}

/// Takes one character off the front of `text`, or else the longest start of one, as U+FFFD.
std::uint32_t take_character(std::string_view& text) {
  const auto take = [&] {
    return static_cast<std::uint8_t>(std::exchange(text, text.substr(1))[0]);
  };
  const std::uint8_t first = take();
  if (first < 0xc2 || first > 0xf4) {
    return first < 0x80 ? first : 0xfffd;
  }
  const int length = std::countl_one(first);
  std::uint32_t code = first & (0x7fU >> length);
  // These bounds on the second byte exclude overlong forms, surrogates, and codes past U+10FFFF.
  int least = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
  int most = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;
  for (int at = 1; at < length; ++at, least = 0x80, most = 0xbf) {
    const int next = text.empty() ? 0 : static_cast<std::uint8_t>(text[0]);
    if (next < least || next > most) {
      return 0xfffd;
    }
    code = code << 6U | (take() & 0x3fU);
  }
  return code;
}

struct JsonWriter {
  void write(const Json& json) {
    std::visit([this](const auto& each) { this->write_plain(each); }, json.value);
  }

  void write_plain(std::monostate /*null*/) { out += "null"; }
  void write_plain(std::integral auto number_or_flag) { out += fmt::format("{}", number_or_flag); }
  void write_plain(double number) { out += std::isfinite(number) ? float_text(number) : "null"; }

  void write_plain(const std::string& text) {
    constexpr std::string_view kSpecial = "\"\\\b\f\n\r\t";
    constexpr std::string_view kEscapes = "\"\\bfnrt";
    out += '"';
    for (std::string_view rest = text; !rest.empty();) {
      const std::size_t special = kSpecial.find(rest[0]);
      const std::uint32_t code = take_character(rest);
      if (special != std::string_view::npos) {
        out += {'\\', kEscapes[special]};
      } else if (code >= 0x20 && code < 0x7f) {
        out += static_cast<char>(code);
      } else if (code < 0x10000) {
        out += fmt::format("\\u{:04x}", code);
      } else {
        out += fmt::format("\\u{:x}\\u{:x}", 0xd7c0 + (code >> 10U), 0xdc00 + (code & 0x3ffU));
      }
    }
    out += '"';
  }

  void write_plain(const Json::Array& items) { write_lines('[', items, ']'); }
  void write_plain(const Json::Object& members) { write_lines('{', members, '}'); }

  void write(const Json::Object::value_type& member) {
    write_plain(member.first);
    out += ": ";
    write(member.second);
  }

  template <typename Items>
  void write_lines(char opening, const Items& items, char closing) {
    out += opening;
    indent += 2;
    const char* separator = "\n";
    for (const auto& item : items) {
      out.append(std::exchange(separator, ",\n")).append(indent, ' ');
      write(item);
    }
    indent -= 2;
    if (!items.empty()) {
      out.append("\n").append(indent, ' ');
    }
    out += closing;
  }

  std::string out;
  std::size_t indent = 0;
};

}  // namespace

std::string Json::text() const {
  JsonWriter writer;
  writer.write(*this);
  return std::move(writer.out);
}

Json json_of(double number) {
  if (std::isnan(number)) {
    return "nan";
  }
  return std::isinf(number) ? Json(number > 0 ? "inf" : "-inf") : Json(number);
}

Json json_of(const Properties& properties) {
  Json::Object object;
  for (const auto& [name, value] : properties) {
    object[name] = std::visit([](const auto& each) { return plain(each); }, value);
  }
  return object;
}

Json json_of(const SnapshotInfo& info) {
  return {{"id", info.id},
          {"parent", info.parent},
          {"branch", info.branch},
          {"step", info.step},
          {"time", std::chrono::duration<double>(info.time.time_since_epoch()).count()},
          {"properties", json_of(info.properties)},
          {"tags", info.tags},
          {"bytes_written", info.bytes_written}};
}

Json json_of(const TensorInfo& tensor) {
  return {{"name", tensor.name},
          {"dtype", dtype_name(tensor.dtype)},
          {"shape", tensor.shape},
          {"bytes", byte_size(tensor.dtype, tensor.shape)},
          {"tied_to", tensor.tied_to == tensor.name ? Json() : Json(tensor.tied_to)},
          {"attributes", json_of(tensor.attributes)}};
}

Json json_of(const SnapshotUsage& usage) {
  return {{"id", usage.id},
          {"logical", usage.logical},
          {"needs", usage.stored},
          {"adds", usage.added},
          {"frees", usage.freed}};
}

void print_json(const Json& json) { fmt::print("{}\n", json.text()); }

}  // namespace ckptdb::cli
