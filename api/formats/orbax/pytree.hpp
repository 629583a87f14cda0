#pragma once

// One pytree of Orbax: a folder whose _METADATA file gives the path and the type of each leaf.

#include "orbax/key_values.hpp"

namespace ckptdb::formats::orbax {

inline constexpr std::string_view kTreeMetadata = "_METADATA";

/// The tree as Orbax restores it without a template: every node is a dict or a list. `files` gives
/// the files of the folder, which take `file_bytes`, and `metadata_files` names those of them that
/// describe typed keys. Throws Corruption or Unsupported.
[[nodiscard]] Value read_pytree(const KeyValues& files,
                                const std::vector<std::string>& metadata_files,
                                std::uint64_t file_bytes, const ReadOptions& options);

}  // namespace ckptdb::formats::orbax
