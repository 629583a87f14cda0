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

/// With a point or an exponent, so that a reader takes it for a float.
std::string float_text(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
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
