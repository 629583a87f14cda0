#pragma once

// Reads a GGUF file, or all the files that one was split into. Its header becomes an attachment,
// from which an export takes the metadata and the types of quantized tensors.

#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats::gguf {

inline constexpr std::string_view kHeaderAttachment = "gguf.header";

/// The files of the set that this one belongs to by its name, in order. It alone if it is not
/// split.
[[nodiscard]] std::vector<Path> files_of_set(const Path& file);

[[nodiscard]] Checkpoint read_files(const Path& any_of_them);

}  // namespace ckptdb::formats::gguf
