#pragma once

// Reads what torch.save and TorchScript write, in the zip form or the legacy form, as data. Nothing
// that the bytes name is imported or run. Errors are Corruption or Unsupported.

#include <optional>
#include <string>

#include "archive/zip_reader.hpp"

namespace ckptdb::formats::torch {

/// Whether a file that starts with these bytes is in the legacy form. It needs `kBytesToRecognise`.
[[nodiscard]] bool is_legacy(std::string_view start);
inline constexpr std::uint64_t kBytesToRecognise = 24;

/// The folder, with its slash, in which a zip file has what torch.save writes. Nothing if it has no
/// such folder.
[[nodiscard]] std::optional<std::string> folder_of_pickle(const ZipReader& zip);

/// The file as a snapshot's whole state. A module or a state dict goes under "model", and a single
/// tensor under "tensor".
[[nodiscard]] Value read_state(const Blob& file, const ReadOptions& options);

/// Just what was saved, for the place in a state that has this name. A module stays a record.
[[nodiscard]] Value read_value(const Blob& file, const std::string& name,
                               const ReadOptions& options);

/// The same for a file on disk, which an error then names.
[[nodiscard]] Value read_value(const Path& file, const std::string& name,
                               const ReadOptions& options);

/// How messages call the format.
inline constexpr std::string_view kDescription = "a torch.save file";

}  // namespace ckptdb::formats::torch
