#include "option_types.hpp"

#include <cctype>
#include <charconv>
#include <cstring>

#include "ckptdb/formats.hpp"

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
    std::uint64_t count = 0;
    const char* end = rule.data() + rule.size();
    if (at != std::string::npos &&
        std::from_chars(rule.data() + at + std::strlen(word), end, count).ptr == end && count > 0) {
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
