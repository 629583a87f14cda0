#pragma once

// Reads a model folder: its weights and any optimizer as the state, and its small files as
// attachments.

#include <string_view>

#include "common/converter.hpp"

namespace ckptdb::formats::huggingface {

/// With a key of the state after it, the property that has the path of that key's file. Only a file
/// whose name an export could not work out has one.
inline constexpr std::string_view kFileProperty = "huggingface.file.";

[[nodiscard]] Checkpoint read_folder(const Path& folder, const ReadOptions& options);

/// The weights that one file or index holds, in either format, under "model".
[[nodiscard]] Checkpoint read_weights(const Path& file_or_index, const ReadOptions& options);

}  // namespace ckptdb::formats::huggingface
