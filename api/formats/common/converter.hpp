#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <string_view>
#include <utility>

#include "ckptdb/formats.hpp"

namespace ckptdb::formats {

using Path = std::filesystem::path;

/// The key of the state that holds a model's weights.
inline constexpr std::string_view kModelKey = "model";

/// A foreign checkpoint that has been checked. Its tensors are read from the files when saved.
struct Checkpoint {
  Value state;
  Properties properties{};
  Attachments attachments{};
};

/// One format.
struct Converter {
  std::string_view name;
  bool (*recognises_source)(const Path& source);
  bool (*suits_destination)(const Path& destination);
  Checkpoint (*read)(const Path& source, const ImportOptions& options);
  /// `options.root` is set.
  void (*write)(const Snapshot& snapshot, const Path& destination, const ExportOptions& options);
};

/// Throws an error that starts with the name of the file that it is about.
template <typename... Args>
[[noreturn]] void refuse(ErrorCode code, const Path& file, fmt::format_string<Args...> problem,
                         Args&&... args) {
  throw Error(code, cite(file.native()) + " " + fmt::format(problem, std::forward<Args>(args)...));
}

}  // namespace ckptdb::formats
