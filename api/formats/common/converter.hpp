#pragma once

// What each converter of a foreign format provides, and the errors that converters throw. An import
// checks its source before anything is committed, and its errors name the file at fault.

#include <fmt/format.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>

#include "ckptdb/formats.hpp"
#include "ckptdb/internal/quote.hpp"

namespace ckptdb::formats {

using Path = std::filesystem::path;

// The keys of the training layout.
inline constexpr std::string_view kModelKey = "model";
inline constexpr std::string_view kOptimizerKey = "optimizer";
/// For a file that is one tensor and nothing else.
inline constexpr std::string_view kLoneTensorKey = "tensor";

inline constexpr std::string_view kOrderedDictTag = "python.OrderedDict";
/// The dtype's name follows it.
inline constexpr std::string_view kNumpyScalarTag = "numpy.scalar.";

inline constexpr std::string_view kLfsPointer =
    "is a Git LFS pointer; fetch the weights with: git lfs pull";

/// A foreign checkpoint that has been checked. Its tensors are read from the files when saved.
struct Checkpoint {
  Value state;
  Properties properties{};
  Attachments attachments{};
  /// For an optimizer's file: the state with `model` in it too, if that is the optimizer's model.
  std::function<std::optional<Value>(const Value& model)> with_model{};
};

enum class Match : std::uint8_t { No, ByName, ByContent };

struct Destination {
  Path path;       ///< Absolute, with no slash at its end.
  bool is_folder;  ///< It is one, or was written with a slash.

  /// For a format that writes no folder. Throws InvalidArgument if this is one.
  [[nodiscard]] Path file_name() const {
    if (is_folder) {
      throw Error(ErrorCode::InvalidArgument,
                  quote(path.native()) + " is a folder, and this format is a file; name one");
    }
    return path.filename();
  }
};

/// One format. A source may be a file, a folder, or a prefix of files.
struct Converter {
  std::string_view name;
  Match (*recognises_source)(const Path& source);
  bool (*suits_destination)(const Destination& destination);
  Checkpoint (*read)(const Path& source, const ImportOptions& options);
  void (*write)(const Snapshot& snapshot, const Destination& destination,
                const ExportOptions& options);
};

/// Throws an error that starts with the name of the file that it is about.
template <typename... Args>
[[noreturn]] void refuse(ErrorCode code, const Path& file, fmt::format_string<Args...> problem,
                         Args&&... args) {
  throw Error(code, quote(file.native()) + " " + fmt::format(problem, std::forward<Args>(args)...));
}

/// For a parser, whose caller names the file through about_file().
template <typename... Args>
[[noreturn]] void malformed(fmt::format_string<Args...> problem, Args&&... args) {
  throw Error(ErrorCode::Corruption, fmt::format(problem, std::forward<Args>(args)...));
}

/// For what is well formed, but that ckptdb or the target cannot hold.
template <typename... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> problem, Args&&... args) {
  throw Error(ErrorCode::Unsupported, fmt::format(problem, std::forward<Args>(args)...));
}

/// Runs `parse`, and puts the file in front of its error. What would be a wrong argument from a
/// caller is damage when it comes from a file.
template <typename Parse>
auto about_file(const Path& file, std::string_view format, const Parse& parse) {
  try {
    return parse();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Storage) {
      throw;
    }
    refuse(error.code() == ErrorCode::Unsupported ? error.code() : ErrorCode::Corruption, file,
           "cannot be read as {}: {}", format, error.what());
  }
}

[[nodiscard]] inline Path with_suffix(const Path& prefix, std::string_view suffix) {
  return prefix.native() + std::string(suffix);
}

}  // namespace ckptdb::formats
