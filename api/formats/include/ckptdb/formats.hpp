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

/// A file below some folder, by its path from there.
struct FolderEntry {
  std::string name;
  std::uint64_t size = 0;
};

/// Given all the files of a model on the hub, returns the names of those that an import needs.
using ChooseFiles = std::function<std::vector<std::string>(const std::vector<FolderEntry>& files)>;

/// Fetches the chosen files of a model, such as "OWNER/MODEL", and returns the local folder that
/// has them. An empty revision means the latest. One import may call it twice.
using Download = std::function<std::filesystem::path(
    const std::string& repository, const std::string& revision, const ChooseFiles& choose)>;

struct ImportOptions {
  std::optional<std::string> format{};  ///< If unset, the source decides.
  /// Its step, properties and attachments win over the source's own. Its progress is told zero of
  /// zero bytes while the source is checked.
  SaveOptions save{};
  /// Told of what is left out, and why: a file in a source folder, or the model of an optimizer.
  std::function<void(const std::filesystem::path& file, std::string_view reason)> on_skip{};
  /// Which of a Hugging Face folder's copies of the weights to take, such as "fp16". If unset, the
  /// plain weights, or else the only variant.
  std::optional<std::string> variant{};
  /// The client for a source that starts with "hf://". If it is unset, that throws InvalidArgument.
  Download download{};
};

/// Commits the checkpoint at `source`, which is a file, a folder or a prefix of files. An
/// optimizer's file joins the model of the branch's head, if it matches. Throws Corruption if the
/// source is malformed, Unsupported if it is of no known format or is past a limit, and
/// InvalidArgument if it could be of several formats or holds several checkpoints.
CKPTDB_API SnapshotInfo import_file(const std::filesystem::path& source, const Store& store,
                                    const ImportOptions& options = {});

/// The same, but it opens or creates the store, and only once the source has proved sound.
CKPTDB_API SnapshotInfo import_file(const std::filesystem::path& source,
                                    const std::filesystem::path& store,
                                    const ImportOptions& options = {}, OpenOptions open = {});

/// One checkpoint of a run's folder, as import_all() has dealt with it.
struct ImportedCheckpoint {
  std::filesystem::path source;
  SnapshotInfo snapshot;
  std::uint64_t source_bytes = 0;  ///< Without the files that were left out.
  bool is_new = true;              ///< False if an earlier call imported it.
};

/// Told of each checkpoint once it is in the store, and of how many there are in all.
using OnImported = std::function<void(const ImportedCheckpoint& checkpoint, std::size_t count)>;

/// Commits each checkpoint in `folder` with the step in its name, in the order of the steps. One
/// whose name has no step, such as "best.pt", gets a branch of that name. It passes over those that
/// an earlier call imported, so it may be stopped at any moment and run again, and it changes
/// nothing in `folder`. It stops at the first that fails, and throws as import_file() does. Before
/// it imports any, it throws InvalidArgument if the names do not give one order or the options have
/// a step, a tag or a parent, and Conflict if the branch is past a step from some other source.
CKPTDB_API std::vector<ImportedCheckpoint> import_all(const std::filesystem::path& folder,
                                                      const std::filesystem::path& store,
                                                      const ImportOptions& options = {},
                                                      OpenOptions open = {},
                                                      const OnImported& on_imported = {});

/// The dtype for ExportOptions that has this name, or a short one such as "bf16". Throws
/// InvalidArgument for any other.
[[nodiscard]] CKPTDB_API DType export_dtype_named(std::string_view name);

struct ExportOptions {
  /// If unset, the destination's extension decides. A name with none that is known is a Hugging
  /// Face folder.
  std::optional<std::string> format{};
  std::optional<std::string> root{};   ///< If unset, all that the format has a place for.
  std::vector<std::string> include{};  ///< As in Selection.
  /// A folder or an index gets shards of at most this size, or of one tensor that is larger.
  std::uint64_t shard_bytes = 5'000'000'000;
  Progress progress{};
  /// Casts the tensors of float16, bfloat16, float32 and float64 to one of those. Scalars outside
  /// the model and the scales of quantized weights stay, and in float16 so does an optimizer. A
  /// finite value that would become infinite throws Unsupported.
  std::optional<DType> dtype{};
  /// Told of each value that is written as something else, such as a class that torch.load rejects.
  std::function<void(std::string_view name, std::string_view change)> on_change{};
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
