/// @file
/// Conversion from and to other systems' checkpoints, in bounded memory. A failed import commits
/// nothing. Safe for many threads.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckptdb/ckptdb.hpp"

namespace ckptdb {

/// The names that the `format` options take.
[[nodiscard]] CKPTDB_API std::vector<std::string> format_names();

struct ImportOptions {
  std::optional<std::string> format{};  ///< If unset, the source decides.
  /// Properties and attachments here are added to the source's own, and win over them.
  SaveOptions save{};
  /// Told of what is left out, and why: a file in a source folder, or the model of an optimizer.
  std::function<void(const std::filesystem::path& file, std::string_view reason)> on_skip{};
};

/// Commits the checkpoint at `source`, which is a file, a folder or a prefix of files. An
/// optimizer's file joins the model of the branch's head, if it matches. Throws Corruption if the
/// source is malformed, Unsupported if it is of no known format or holds more than data, and
/// InvalidArgument if it could be of several formats.
CKPTDB_API SnapshotInfo import_file(const std::filesystem::path& source, const Store& store,
                                    const ImportOptions& options = {});

/// The same, but it opens or creates the store, and only once the source has proved sound.
CKPTDB_API SnapshotInfo import_file(const std::filesystem::path& source,
                                    const std::filesystem::path& store,
                                    const ImportOptions& options = {}, OpenOptions open = {});

struct ExportOptions {
  /// If unset, the destination's extension decides. A name with none that is known is a Hugging
  /// Face folder.
  std::optional<std::string> format{};
  std::optional<std::string> root{};   ///< If unset, all that the format has a place for.
  std::vector<std::string> include{};  ///< As in Selection.
  /// A folder or an index gets shards of at most this size, or of one tensor that is larger.
  std::uint64_t shard_bytes = 5'000'000'000;
  Progress progress{};
};

/// Writes beside `destination`, syncs, and renames. It replaces a single file, but throws Conflict
/// for one of several files that exists, or a folder that is not empty. Throws Unsupported, before
/// it writes anything, for a value or a name that the format cannot hold. Returns the name of the
/// format.
///
/// A FIFO, a device, or "-" for standard output, is written to as the bytes come, so a failure
/// leaves a part there. That is safetensors by default, and a format of several files throws
/// Unsupported.
CKPTDB_API std::string export_file(const Snapshot& snapshot,
                                   const std::filesystem::path& destination,
                                   const ExportOptions& options = {});

}  // namespace ckptdb
