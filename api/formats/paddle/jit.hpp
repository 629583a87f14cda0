#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/output_plan.hpp"

// What jit.save writes. The programs are attachments, and so is a list of which tensor goes where.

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
[[nodiscard]] std::vector<OutputFile> plan_jit(const Snapshot& snapshot,
                                               const ExportOptions& options,
                                               const std::string& prefix);

}  // namespace ckptdb::formats::paddle
