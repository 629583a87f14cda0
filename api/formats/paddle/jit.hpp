#pragma once

// Reads and writes what Paddle's jit.save makes: programs, files of parameters, and a .meta file of
// properties. An import keeps the programs and the place of each tensor as attachments, from which
// an export makes the same files again.

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckptdb/properties.hpp"
#include "common/blob.hpp"
#include "common/output_plan.hpp"

namespace ckptdb::formats::paddle {

inline constexpr std::string_view kParameters = ".pdiparams";
inline constexpr std::string_view kInfo = ".pdiparams.info";
inline constexpr std::string_view kMeta = ".meta";
/// The prefix of a program whose parameters each have a file of their own, in its folder.
inline constexpr std::string_view kSeparatePrefix = "__model__";

/// An attachment's name is this, and then its file's name with the prefix as "model".
inline constexpr std::string_view kAttachmentPrefix = "paddle/model";
/// JSON: "separate", and "files", a list of [suffix or variable, [[key, header in hex], ...]].
inline constexpr const char* kLayoutAttachment = "paddle/parameters.json";

/// The prefix's own program, if it has one.
[[nodiscard]] std::optional<Path> program_of(const Path& prefix);
[[nodiscard]] Checkpoint read_jit(const Path& prefix);

/// `prefix` is a file's name. Throws Unsupported unless the tensors are just those of the program.
[[nodiscard]] std::vector<OutputFile> plan_jit(const ExportView& snapshot,
                                               const ExportOptions& options,
                                               const std::string& prefix);

struct Variable {
  std::vector<std::int64_t> dims;
  Properties attributes{};  ///< `stop_gradient` and `trainable`, if the program says.
};

/// Those whose values are saved, in the order that they are saved in.
using Variables = std::map<std::string, Variable>;

/// Of a .pdmodel or a .json. Throws Corruption or Unsupported.
[[nodiscard]] Variables variables_of(std::string_view program);

/// What comes before a tensor's data in a file of parameters.
struct RecordHeader {
  DType dtype;
  Shape shape;
  std::string bytes;  ///< All of it, with any levels of detail.

  /// Throws Corruption or Unsupported.
  [[nodiscard]] static RecordHeader read(Cursor& in);
};

/// From a TensorDesc message. A length that is not known comes out negative.
[[nodiscard]] std::vector<std::int64_t> dims_in(std::string_view description);

/// Throws Corruption.
[[nodiscard]] Properties decode_meta(std::string_view message);
/// `message` with the values that `properties` has for its names.
[[nodiscard]] std::string update_meta(std::string_view message, const Properties& properties);

}  // namespace ckptdb::formats::paddle
