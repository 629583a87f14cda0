#include "option_types.hpp"

#include <cctype>
#include <cstring>

#include "ckptdb/formats.hpp"
#include "ckptdb/internal/parse_number.hpp"

namespace ckptdb::cli {

CLI::Validator decimal() {
  const auto unpad = [](std::string& text) {
    const std::size_t start = text.starts_with('-') ? 1 : 0;
    while (text.size() > start + 1 && text[start] == '0' &&
           std::isdigit(static_cast<unsigned char>(text[start + 1])) != 0) {
      text.erase(start, 1);
    }
    return std::string();
  };
  return {unpad, ""};
}

/// From the right, since a property's name may have colons of its own.
KeepBest parse_keep_best(const std::string& rule) {
  for (const auto& [word, goal] : {std::pair(":min:", Goal::Min), std::pair(":max:", Goal::Max)}) {
    const std::size_t at = rule.rfind(word);
    const std::string digits = at != std::string::npos ? rule.substr(at + std::strlen(word)) : "";
    if (const std::uint64_t count = parse_number<std::uint64_t>(digits).value_or(0); count > 0) {
      return {rule.substr(0, at), goal, count};
    }
  }
  throw CLI::ValidationError("--keep-best", "it takes NAME:min:N or NAME:max:N, not " + rule);
}

DType parse_dtype(const std::string& name) {
  try {
    return export_dtype_named(name);
  } catch (const Error& error) {
    throw CLI::ValidationError("--dtype", error.what());
  }
}

}  // namespace ckptdb::cli
