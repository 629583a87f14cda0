#pragma once

// Chooses the converter for a name, a source or a destination.

#include <optional>
#include <string>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats {

/// Throws InvalidArgument if there is none.
[[nodiscard]] const Converter& converter_named(const std::string& format);

/// By its content, and failing that by its neighbours and name. If it is of no format, the error
/// says what it is instead, or lists the checkpoints in it.
[[nodiscard]] const Converter& converter_of(const Path& source);

[[nodiscard]] const Converter& converter_for(const Destination& destination);

/// Whether another file in its folder stands for the checkpoint that this one is a part of.
[[nodiscard]] bool is_secondary(const Path& file);

/// Whether it reads as a whole file of its format, and yet is a part of a sharded checkpoint.
[[nodiscard]] bool is_one_shard(const Path& file);

/// Whether its name is one that a file or folder has while it is being written.
[[nodiscard]] bool is_unfinished(const Path& path);

/// Whether it is a checkpoint, which may be damaged, or stands for one of several files.
[[nodiscard]] bool is_checkpoint(const Path& path);

/// The entries of a folder that are checkpoints or hold some, sorted. A checkpoint of several files
/// is there once.
[[nodiscard]] std::vector<Path> checkpoints_in(const Path& folder);

/// The one checkpoint in a folder that holds nothing else and is none itself, or the latest
/// revision of a model in the hub's cache. Otherwise `source`.
[[nodiscard]] Path sole_checkpoint_in(const Path& source);

/// The only checkpoint in a folder that is none itself, if that is a file with a name such as
/// "model.pt", and nothing there is still being written.
[[nodiscard]] std::optional<Path> sole_file_in(const Path& folder);

/// Converters use std::filesystem freely; its failures become the library's own here.
template <typename Work>
auto with_storage_errors(std::string_view action, const Work& work) {
  try {
    return work();
  } catch (const std::filesystem::filesystem_error& error) {
    throw Error(action, error.path2().empty() ? error.path1() : error.path2(),
                error.code().value());
  }
}

}  // namespace ckptdb::formats
