#pragma once

// What each converter of a foreign format provides, and the errors that converters throw. An import
// checks its source before anything is committed, and its errors name the file at fault.

#include <fmt/format.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "ckptdb/formats.hpp"
#include "ckptdb/internal/quote.hpp"
#include "common/export_view.hpp"
#include "common/file_names.hpp"
#include "common/other_files.hpp"
#include "common/spool.hpp"

namespace ckptdb::formats {

// The keys of the training layout.
inline constexpr std::string_view kModelKey = "model";
inline constexpr std::string_view kOptimizerKey = "optimizer";
/// For a file that is one tensor and nothing else.
inline constexpr std::string_view kLoneTensorKey = "tensor";

inline constexpr std::string_view kOrderedDictTag = "python.OrderedDict";
/// The dtype's name follows it.
inline constexpr std::string_view kNumpyScalarTag = "numpy.scalar.";

/// A tag whose content is a dict of fields, and whose detail is the name of a class.
inline constexpr std::string_view kRecordTag = "python.object";
/// A tag for a key that is no scalar. Its content is a text, and its detail is the key.
inline constexpr std::string_view kKeyTag = "python.key";

// The kinds of tensor, which decide the type that a binding returns.
inline constexpr std::string_view kTorchKind = "torch.Tensor";
inline constexpr std::string_view kParameterKind = "torch.nn.Parameter";
inline constexpr std::string_view kNumpyKind = "numpy.ndarray";

/// What a converter is given beside the path of its source.
struct ReadOptions {
  std::optional<std::string> variant{};  ///< As in ImportOptions.
  /// As in ImportOptions, but never empty.
  decltype(ImportOptions::on_skip) on_skip = [](const Path& /*file*/, std::string_view /*why*/) {};
  /// Called often while a source is checked. It throws to stop the import.
  std::function<void()> while_checking = [] {};
  std::shared_ptr<Spool> spool = std::make_shared<Spool>();
};

/// A foreign checkpoint that has been checked. Its tensors are read from the files when saved.
struct Checkpoint {
  Value state;
  Properties properties{};
  Attachments attachments{};
  std::optional<std::int64_t> step{};
  /// For an optimizer's file: the state with `model` in it too, if that is the optimizer's model.
  std::function<std::optional<Value>(const Value& model)> with_model{};
};

/// The best match wins. A layout is that of a sharded checkpoint, whose files each look like a
/// whole one of another format.
enum class Match : std::uint8_t { No, ByName, ByContent, ByLayout };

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
  Checkpoint (*read)(const Path& source, const ReadOptions& options);
  /// Null for a format that is only imported.
  void (*write)(const ExportView& snapshot, const Destination& destination,
                const ExportOptions& options);
  bool reads_variants = false;  ///< Of a folder's weights, as ReadOptions::variant asks.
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
    refuse_if_something_else(file);
    refuse(error.code() == ErrorCode::Unsupported ? error.code() : ErrorCode::Corruption, file,
           "cannot be read as {}: {}", format, error.what());
  }
}

/// Runs `parse`, and puts `part`, such as the name of a tensor, in front of its error.
template <typename Parse>
auto about_part(std::string_view part, const Parse& parse) {
  try {
    return parse();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Storage) {
      throw;
    }
    throw Error(error.code(), fmt::format("{}: {}", quote(part), error.what()));
  }
}

}  // namespace ckptdb::formats
