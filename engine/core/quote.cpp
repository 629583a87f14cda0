#include "ckptdb/internal/quote.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace ckptdb {

bool is_utf8(std::string_view text) {
  constexpr std::array<std::uint32_t, 5> kLeastOfLength{0, 0, 0x80, 0x800, 0x10000};
  for (std::size_t at = 0; at < text.size();) {
    const auto first = static_cast<std::uint8_t>(text[at++]);
    const auto length = static_cast<std::size_t>(std::countl_one(first));
    if (length == 1 || length > 4 || length > text.size() - at + 1) {
      return false;
    }
    std::uint32_t code = first & (0x7fU >> length);
    for (std::size_t taken = 1; taken < length; ++taken) {
      const auto next = static_cast<std::uint8_t>(text[at++]);
      if (next >> 6U != 2) {
        return false;
      }
      code = code << 6U | (next & 0x3fU);
    }
    if (code < kLeastOfLength.at(length) || code > 0x10ffff) {
      return false;
    }
  }
  return true;
}

std::string printable(std::string_view text) {
  const auto byte_at = [&](std::size_t at) {
    return static_cast<unsigned char>(at < text.size() ? text[at] : '\0');
  };
  std::string shown;
  for (std::size_t at = 0; at < text.size(); ++at) {
    // U+202A to U+202E and U+2066 to U+2069 turn the direction of what follows them.
    const unsigned point = (byte_at(at + 1) & 0x3fU) << 6U | (byte_at(at + 2) & 0x3fU);
    if (byte_at(at) == 0xe2 &&
        ((point >= 0x2a && point <= 0x2e) || (point >= 0x66 && point <= 0x69))) {
      shown += fmt::format("\\u20{:02x}", point);
      at += 2;
      continue;
    }
    // U+0080 to U+009F are controls too, and UTF-8 spells them C2 80 to C2 9F.
    const bool high_control = byte_at(at) == 0xc2 && (byte_at(at + 1) & 0xe0U) == 0x80;
    if (high_control) {
      ++at;
    }
    if (high_control || byte_at(at) < 0x20 || byte_at(at) == 0x7f) {
      shown += fmt::format("\\x{:02x}", byte_at(at));
    } else {
      shown += text[at];
    }
  }
  return shown;
}

std::string quote(std::string_view text) {
  constexpr std::size_t kLongest = 1000;
  return fmt::format("'{}{}'", printable(text.substr(0, kLongest)),
                     text.size() > kLongest ? "..." : "");
}

std::string quote_some(std::span<const std::string> names) {
  constexpr std::size_t kShown = 5;
  std::string text;
  for (std::size_t at = 0; at < std::min(names.size(), kShown); ++at) {
    text += (at == 0 ? "" : ", ") + quote(names[at]);
  }
  return names.size() > kShown ? fmt::format("{} and {} more", text, names.size() - kShown) : text;
}

}  // namespace ckptdb
