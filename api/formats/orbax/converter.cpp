#include <algorithm>
#include <set>

#include "ckptdb/internal/parse_number.hpp"
#include "common/folder_files.hpp"
#include "common/folder_listing.hpp"
#include "converters.hpp"
#include "orbax/json.hpp"
#include "orbax/pytree.hpp"

namespace ckptdb::formats::orbax {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDescription = "a checkpoint of Orbax";
constexpr std::string_view kStepMetadata = "_CHECKPOINT_METADATA";
/// What marks a checkpoint of Orbax's second API, which always puts a pytree in a folder of its
/// own.
constexpr std::string_view kSecondApiMark = "orbax.checkpoint";

bool is_pytree(const Path& folder) { return fs::is_regular_file(folder / kTreeMetadata); }

/// A folder of items is known by its own file. Without that, it could as well be a run of steps.
Match recognises(const Path& source) {
  const bool is_orbax = fs::is_directory(source) &&
                        (is_pytree(source) || is_pytree(source / "default") ||
                         fs::exists(source / kStepMetadata) || fs::exists(source / kManifest));
  return is_orbax ? Match::ByLayout : Match::No;
}

Value read_folder(const Path& folder, const ReadOptions& options) {
  std::uint64_t bytes = 0;
  std::vector<std::string> metadata_files;
  for (const auto& [name, size] : files_below(folder, options)) {
    bytes += size;
    if (name.starts_with("array_metadatas/")) {
      metadata_files.push_back(name);
    }
  }
  return about_file(folder, kDescription,
                    [&] { return read_pytree(files_in(folder), metadata_files, bytes, options); });
}

/// Nothing if the file is missing.
std::optional<Json> json_in(const Path& file) {
  if (!fs::is_regular_file(file)) {
    return std::nullopt;
  }
  return about_file(file, kDescription, [&] { return parse_json(Blob::of_file(file)); });
}

/// A step's metadata lists its items.
void check_complete(const Path& folder, const Json& step) {
  const auto handlers = step.find("item_handlers");
  if (handlers == step.end() || !handlers->is_object()) {
    return;
  }
  for (const auto& item : handlers->items()) {
    if (is_plain_file_name(item.key()) && files_ending_in("", folder / item.key()).empty()) {
      refuse(ErrorCode::NotFound, folder, "lacks its item {}", quote(item.key()));
    }
  }
}

/// A CheckpointManager names a step's folder by its number, after an optional prefix.
std::optional<std::int64_t> step_named_by(const Path& folder) {
  const std::string name = folder.filename();
  const std::size_t start = name.rfind('_') + 1;
  const std::string prefix = name.substr(0, start);
  const bool is_step = prefix.empty() || prefix == "step_" || prefix == "checkpoint_";
  return is_step ? parse_number<std::int64_t>(name.substr(start)) : std::nullopt;
}

Properties numbers_in(const Json& metrics) {
  Properties properties;
  for (const auto& metric : metrics.items()) {
    if (metrics.is_object() && metric.value().is_number() && !metric.key().empty()) {
      properties.emplace(metric.key(), metric.value().get<double>());
    }
  }
  return properties;
}

/// Each item is a folder: a pytree, some JSON, or the files of another handler.
Checkpoint read_items(const Path& folder, const ReadOptions& options) {
  Checkpoint checkpoint;
  Dict items;
  std::set<Path> taken{kStepMetadata, kSecondApiMark};
  for (const Path& item : files_ending_in("", folder)) {
    const std::string name = item.filename();
    if (is_pytree(item)) {
      items.emplace_back(name, read_folder(item, options));
    } else if (fs::exists(item / kManifest) || fs::exists(item / "checkpoint")) {
      refuse(ErrorCode::Unsupported, item,
             "has no {} file; it is incomplete, or from an early Orbax", kTreeMetadata);
    } else if (const auto metrics = name == "metrics" ? json_in(item / "metrics") : std::nullopt) {
      checkpoint.properties = numbers_in(*metrics);
      continue;
    } else if (const auto json = json_in(item / "metadata")) {
      items.emplace_back(name, value_of(*json));
    } else {
      continue;
    }
    taken.insert(name);
  }
  if (items.empty()) {
    refuse(ErrorCode::Unsupported, folder,
           "has no {} file; it is incomplete, or from an early Orbax", kTreeMetadata);
  }
  const bool is_unnamed =
      items.size() == 1 && (taken.contains("default") || fs::exists(folder / kSecondApiMark));
  checkpoint.state = is_unnamed ? items[0].second : items;
  attach_the_rest(
      folder,
      [&](const Path& name) {
        return taken.contains(name) || name.filename() == "commit_success.txt";
      },
      checkpoint.attachments, options);
  return checkpoint;
}

Checkpoint read(const Path& source, const ReadOptions& options) {
  if (!fs::is_directory(source)) {
    throw Error("read", source, fs::exists(source) ? ENOTDIR : ENOENT);
  }
  if (source.filename().native().find(kUnfinishedMark) != std::string::npos) {
    refuse(ErrorCode::Corruption, source, "is a save of Orbax that did not finish");
  }
  const Json step = json_in(source / kStepMetadata).value_or(Json());
  check_complete(source, step);
  Checkpoint checkpoint =
      is_pytree(source) ? Checkpoint{read_folder(source, options)} : read_items(source, options);
  const bool is_item = fs::exists(source.parent_path() / kStepMetadata);
  checkpoint.step = step_named_by(is_item ? source.parent_path() : source);
  if (step.contains("custom_metadata") && !step.at("custom_metadata").empty()) {
    checkpoint.attachments.emplace(kStepMetadata,
                                   Blob::of_file(source / kStepMetadata).as_attachment());
  }
  return checkpoint;
}

}  // namespace

const Converter kConverter{"orbax", recognises, [](const Destination& /*to*/) { return false; },
                           read, nullptr};

}  // namespace ckptdb::formats::orbax
