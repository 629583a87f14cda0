#include "ckptdb/formats.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "huggingface/converter.hpp"
#include "safetensors/converter.hpp"

namespace ckptdb {
namespace {

namespace fs = std::filesystem;
using formats::Checkpoint;
using formats::Converter;
using formats::Path;

/// The first that accepts a path gets it.
constexpr std::array kConverters{&formats::safetensors::kConverter,
                                 &formats::huggingface::kConverter};

const Converter& choose(const std::optional<std::string>& format, const Path& path,
                        bool (*Converter::*accepts)(const Path&)) {
  for (const Converter* converter : kConverters) {
    if (format ? converter->name == *format : (converter->*accepts)(path)) {
      return *converter;
    }
  }
  const std::string known = fmt::format("{}", fmt::join(format_names(), ", "));
  if (format) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("there is no format {}; there are: {}", cite(*format), known));
  }
  formats::refuse(ErrorCode::Unsupported, path, "matches none of the known formats: {}", known);
}

/// Converters use std::filesystem freely; its failures become the library's own here.
template <typename Work>
auto with_storage_errors(std::string_view action, const Work& work) {
  try {
    return work();
  } catch (const fs::filesystem_error& error) {
    throw Error(action, error.path2().empty() ? error.path1() : error.path2(),
                error.code().value());
  }
}

Checkpoint read_source(const Path& source, const ImportOptions& options) {
  return with_storage_errors("read", [&] {
    if (!fs::exists(source)) {
      throw Error("read", source, ENOENT);
    }
    return choose(options.format, source, &Converter::recognises_source)
        .read(fs::absolute(source), options);
  });
}

SnapshotInfo save_checkpoint(const Store& store, Checkpoint checkpoint, SaveOptions options) {
  options.properties.merge(checkpoint.properties);
  Attachments attachments = options.attachments.value_or(Attachments());
  attachments.merge(checkpoint.attachments);
  options.attachments = std::move(attachments);
  return store.save(checkpoint.state, options);
}

std::string default_root(const Snapshot& snapshot) {
  const std::string prefix = std::string(formats::kModelKey) + "/";
  const bool has_model = std::ranges::any_of(
      snapshot.names(), [&](const std::string& name) { return name.starts_with(prefix); });
  return has_model ? std::string(formats::kModelKey) : "";
}

}  // namespace

std::vector<std::string> format_names() {
  std::vector<std::string> names;
  names.reserve(kConverters.size());
  for (const Converter* converter : kConverters) {
    names.emplace_back(converter->name);
  }
  return names;
}

SnapshotInfo import_file(const Path& source, const Store& store, const ImportOptions& options) {
  return save_checkpoint(store, read_source(source, options), options.save);
}

SnapshotInfo import_file(const Path& source, const Path& store, const ImportOptions& options,
                         OpenOptions open) {
  Checkpoint checkpoint = read_source(source, options);
  open.mode = Mode::Append;
  return save_checkpoint(Store::open(store, open), std::move(checkpoint), options.save);
}

void export_file(const Snapshot& snapshot, const Path& destination, const ExportOptions& options) {
  ExportOptions rooted = options;
  if (!rooted.root) {
    rooted.root = default_root(snapshot);
  }
  with_storage_errors("write", [&] {
    const Path absolute = fs::absolute(destination);
    choose(options.format, destination, &Converter::suits_destination)
        .write(snapshot, absolute.has_filename() ? absolute : absolute.parent_path(), rooted);
  });
}

}  // namespace ckptdb
