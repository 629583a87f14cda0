#pragma once

// The endings of file names. They match in any case, since some systems and people write capitals.

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>

namespace ckptdb::formats {

using Path = std::filesystem::path;

/// Only ASCII letters change, whatever the locale.
[[nodiscard]] inline std::string in_lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  });
  return text;
}

/// With its dot, and in lower case.
[[nodiscard]] inline std::string extension_of(const Path& path) {
  return in_lower_case(path.extension());
}

/// `suffix` is in lower case.
[[nodiscard]] inline bool has_suffix(const Path& path, std::string_view suffix) {
  return in_lower_case(path).ends_with(suffix);
}

[[nodiscard]] inline Path without_last_slash(const Path& path) {
  return path.has_filename() ? path : path.parent_path();
}

[[nodiscard]] inline Path with_suffix(const Path& prefix, std::string_view suffix) {
  return prefix.native() + std::string(suffix);
}

}  // namespace ckptdb::formats
