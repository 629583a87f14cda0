#pragma once

// The key-value store in which Orbax keeps its arrays: a plain folder, or TensorStore's OCDBT,
// which is a B+tree in a few large files. Errors are Corruption or Unsupported.

#include <functional>
#include <optional>
#include <string>

#include "common/blob.hpp"

namespace ckptdb::formats::orbax {

/// Gives the value of a key, or nothing if there is none.
using KeyValues = std::function<std::optional<Blob>(const std::string& key)>;

inline constexpr std::string_view kManifest = "manifest.ocdbt";

/// Each key is the path of a file. A key that would lead out of the folder throws Corruption.
[[nodiscard]] KeyValues files_in(const Path& folder);

/// The latest version of the database whose files `files` gives. It reads and checks the whole
/// tree.
[[nodiscard]] KeyValues read_ocdbt(const KeyValues& files);

}  // namespace ckptdb::formats::orbax
