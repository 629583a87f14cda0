#include "ckptdb/formats.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>

#include "ckptdb/internal/local_path.hpp"
#include "common/blob.hpp"
#include "common/lazy_copy.hpp"
#include "common/nodes.hpp"
#include "common/run_record.hpp"
#include "common/staging.hpp"
#include "converters.hpp"

namespace ckptdb {
namespace {

namespace fs = std::filesystem;
using formats::Checkpoint;
using formats::Converter;
using formats::Match;
using formats::Path;

/// The first that suits a destination gets it. A folder suits nearly any name, and so comes last.
constexpr std::array kConverters{
    &formats::safetensors::kConverter, &formats::torch::kConverter,
    &formats::ort::kConverter,         &formats::torchsharp::kConverter,
    &formats::tensorflow::kConverter,  &formats::paddle::kConverter,
    &formats::huggingface::kConverter};

std::string known_formats() { return fmt::format("{}", fmt::join(format_names(), ", ")); }

const Converter& converter_named(const std::string& format) {
  const auto* found = std::ranges::find(kConverters, format, &Converter::name);
  if (found == kConverters.end()) {
    throw Error(ErrorCode::InvalidArgument, fmt::format("there is no format {}; there are: {}",
                                                        quote(format), known_formats()));
  }
  return **found;
}

/// By its content, and failing that by its neighbours and name.
const Converter& converter_of(const Path& source) {
  std::map<Match, std::vector<std::string>> matches;
  for (const Converter* converter : kConverters) {
    matches[converter->recognises_source(source)].emplace_back(converter->name);
  }
  auto& [match, names] = *matches.rbegin();
  const auto is_named_for = [&](const std::string& name) {
    return converter_named(name).suits_destination({source, false});
  };
  if (match == Match::ByContent && !fs::is_directory(source) &&
      std::ranges::any_of(names, is_named_for)) {
    std::erase_if(names, std::not_fn(is_named_for));
  }
  if (match == Match::No && !fs::exists(source)) {
    throw Error("read", source, ENOENT);
  }
  if (match == Match::No && fs::is_directory(source)) {
    formats::refuse(ErrorCode::NotFound, source,
                    "holds no .safetensors file or pytorch_model.bin, nor a checkpoint of "
                    "TensorFlow, Paddle or TorchSharp; name the file to import");
  }
  if (match == Match::No) {
    formats::refuse(ErrorCode::Unsupported, source,
                    "matches none of the known formats: {}; if it is one of them but damaged, "
                    "--format will tell how",
                    known_formats());
  }
  if (names.size() > 1) {
    formats::refuse(ErrorCode::InvalidArgument, source,
                    "is ambiguous: it could be {}; choose with --format", fmt::join(names, " or "));
  }
  return converter_named(names[0]);
}

const Converter& converter_for(const formats::Destination& destination) {
  const auto* found = std::ranges::find_if(
      kConverters, [&](const Converter* each) { return each->suits_destination(destination); });
  // A stream is one file, and its name seldom says which.
  if (formats::is_stream(destination.path) &&
      (found == kConverters.end() || *found == &formats::huggingface::kConverter)) {
    return formats::safetensors::kConverter;
  }
  if (found == kConverters.end()) {
    formats::refuse(ErrorCode::Unsupported, destination.path,
                    "has a name that tells none of the known formats; choose with --format from {}",
                    known_formats());
  }
  return **found;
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

Checkpoint read_source(const Path& given, const ImportOptions& options) {
  return with_storage_errors("read", [&] {
    const Path absolute = local_path(given);
    const Path source = absolute.has_filename() ? absolute : absolute.parent_path();
    if (formats::start_of_file(source, 64).starts_with("version https://git-lfs")) {
      formats::refuse(ErrorCode::Corruption, source, formats::kLfsPointer);
    }
    return (options.format ? converter_named(*options.format) : converter_of(source))
        .read(source, options);
  });
}

/// An optimizer joins the model of the snapshot that it follows, if it is that model's.
void join_model(const Store& store, const Path& source, const ImportOptions& options,
                Checkpoint& checkpoint) {
  const SaveOptions& save = options.save;
  const auto heads = store.branches();
  const std::string branch = heads.contains(save.branch) ? save.branch : std::string(kMainBranch);
  if (!save.parent && !heads.contains(branch)) {
    return;
  }
  const Snapshot parent = store.snapshot(save.parent.value_or(branch));
  const std::string key(formats::kModelKey);
  const auto model = formats::subtree(parent, key);
  if (auto both =
          model ? checkpoint.with_model(formats::lazy_copy(parent, *model, key)) : std::nullopt) {
    checkpoint.state = std::move(*both);
    checkpoint.properties.merge(Properties(parent.info().properties));
    checkpoint.attachments = formats::copy_of_attachments(parent);
  } else if (model && options.on_skip) {
    options.on_skip(key, fmt::format("that of snapshot {} does not match the optimizer in {}",
                                     parent.info().id, quote(source.native())));
  }
}

SnapshotInfo save_checkpoint(const Store& store, const Path& source, Checkpoint checkpoint,
                             const ImportOptions& options) {
  SaveOptions save = options.save;
  if (checkpoint.with_model) {
    store.flush();
    join_model(store, source, options, checkpoint);
  }
  save.properties.merge(checkpoint.properties);
  Attachments attachments = save.attachments.value_or(Attachments());
  attachments.merge(checkpoint.attachments);
  save.attachments = std::move(attachments);
  save.drop_attachments = {"*"};  // The parent's files describe another model.
  return store.save(checkpoint.state, save);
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
  return save_checkpoint(store, source, read_source(source, options), options);
}

SnapshotInfo import_file(const Path& source, const Path& store, const ImportOptions& options,
                         OpenOptions open) {
  Checkpoint checkpoint = read_source(source, options);
  open.mode = Mode::Append;
  return save_checkpoint(Store::open(store, open), source, std::move(checkpoint), options);
}

std::string export_file(const Snapshot& snapshot, const Path& destination,
                        const ExportOptions& options) {
  return with_storage_errors("write", [&] {
    const Path absolute =
        destination == "-" ? Path(formats::kStandardOutput) : local_path(destination);
    const formats::Destination to{absolute.has_filename() ? absolute : absolute.parent_path(),
                                  !absolute.has_filename() || fs::is_directory(absolute)};
    const Converter& converter =
        options.format ? converter_named(*options.format) : converter_for(to);
    formats::check_equal_on_all_ranks(snapshot, options);
    converter.write(snapshot, to, options);
    return std::string(converter.name);
  });
}

}  // namespace ckptdb
