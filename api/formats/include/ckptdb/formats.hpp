#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckptdb/ckptdb.hpp"

// Conversion from and to other systems' files, in bounded memory. Safe for many threads.
namespace ckptdb {

/// The names that the `format` options take.
[[nodiscard]] CKPTDB_API std::vector<std::string> format_names();

struct ImportOptions {
  std::optional<std::string> format{};  ///< If unset, the source decides.
  /// Its properties and attachments are added to the source's own, and win over them.
  SaveOptions save{};
  /// Told of each file in a source folder that is left out, and why.
  std::function<void(const std::filesystem::path& file, std::string_view reason)> on_skip{};
};

/// Commits the checkpoint at `source`, with its weights under `model/`. Throws Corruption if the
/// source is malformed, and Unsupported if it is of no known format; then nothing is committed.
CKPTDB_API SnapshotInfo import_file(const std::filesystem::path& source, const Store& store,
                                    const ImportOptions& options = {});

/// The same, but it opens or creates the store, and only once the source has proved sound.
CKPTDB_API SnapshotInfo import_file(const std::filesystem::path& source,
                                    const std::filesystem::path& store,
                                    const ImportOptions& options = {}, OpenOptions open = {});

struct ExportOptions {
  /// If unset: "safetensors" for a name that ends in .safetensors or .safetensors.index.json, and
  /// "huggingface" for any other.
  std::optional<std::string> format{};
  std::optional<std::string> root{};   ///< If unset: "model" where there is one, else everything.
  std::vector<std::string> include{};  ///< As in Selection.
  /// A folder or an index gets shards of at most this size, or of one tensor that is larger.
  std::uint64_t shard_bytes = 5'000'000'000;
  Progress progress{};
};

/// Writes beside `destination`, syncs, and renames. It replaces a single file, but throws Conflict
/// for an index that exists or a folder that is not empty. Throws Unsupported, before it writes
/// anything, for a value or a name that the format cannot hold.
CKPTDB_API void export_file(const Snapshot& snapshot, const std::filesystem::path& destination,
                            const ExportOptions& options = {});

}  // namespace ckptdb
