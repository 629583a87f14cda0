#pragma once

// Reads a text that is one number. This folder is not installed.

#include <charconv>
#include <optional>
#include <string_view>

namespace ckptdb {

/// Nothing unless all of `text` is a decimal number that the type can hold.
template <typename Number>
[[nodiscard]] std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const char* const end = text.data() + text.size();
  const auto [next, error] = std::from_chars(text.data(), end, number);
  return error == std::errc() && next == end ? std::optional(number) : std::nullopt;
}

}  // namespace ckptdb
