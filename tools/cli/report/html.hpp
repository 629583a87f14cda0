#pragma once

// Escapes text for an HTML element or a quoted attribute. All text from a store goes through here
// on its way into the report, so no name can add markup.

#include <string>
#include <string_view>

#include "ckptdb/error.hpp"
#include "ckptdb/internal/quote.hpp"

namespace ckptdb::cli {

[[nodiscard]] inline std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    safe += is_markup ? "&#" + std::to_string(letter) + ";" : std::string(1, letter);
  }
  return safe;
}

}  // namespace ckptdb::cli
