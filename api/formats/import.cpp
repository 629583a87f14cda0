#include "import.hpp"

#include <algorithm>
#include <chrono>

#include "ckptdb/internal/check_state.hpp"
#include "ckptdb/internal/local_path.hpp"
#include "common/folder_files.hpp"
#include "common/lazy_copy.hpp"
#include "common/nodes.hpp"
#include "huggingface/hub.hpp"
#include "registry.hpp"
#include "run_folder.hpp"

namespace ckptdb::formats {
namespace {

/// The client's cache may have files that were left out, which are then not reported again.
Path download(const Path& url, const ImportOptions& options, ReadOptions& reading) {
  Path local = huggingface::download_from_hub(url, options.download, reading);
  reading.on_skip = [tell = reading.on_skip](const Path& file, std::string_view reason) {
    if (is_lfs_pointer(file)) {
      tell(file, reason);
    }
  };
  return local;
}

/// A format that was asked for may be that of the folder, and not of its one checkpoint file.
Path source_in(const Path& named, const std::optional<std::string>& format) {
  const auto file = sole_file_in(named);
  return file && (!format || converter_named(*format).recognises_source(*file) != Match::No)
             ? *file
             : named;
}

/// Nothing says that the sub-folders are the checkpoint's, and they may hold a whole data set.
void attach_files_beside(const Path& source, Attachments& attachments, const ReadOptions& options) {
  const Path folder = source.parent_path();
  const std::vector<Path> own = files_of_source(source);
  const auto is_passed_over = [&](const Path& name) {
    const bool is_folder = std::filesystem::is_directory(folder / name);
    if (is_folder) {
      options.on_skip(folder / name, "it is a folder beside the checkpoint");
    }
    return is_folder || std::ranges::count(own, folder / name) > 0;
  };
  attach_the_rest(folder, is_passed_over, attachments, options);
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
  const std::string key(kModelKey);
  const auto model = subtree(ExportView(parent), key);
  if (auto both = model ? checkpoint.with_model(lazy_copy(parent, *model, key)) : std::nullopt) {
    checkpoint.state = std::move(*both);
    checkpoint.properties.merge(Properties(parent.info().properties));
    checkpoint.attachments = copy_of_attachments(parent);
  } else if (model && options.on_skip) {
    options.on_skip(key, fmt::format("that of snapshot {} does not match the optimizer in {}",
                                     parent.info().id, quote(source.native())));
  }
}

}  // namespace

/// Decompressed data waits beside the store, where there is room for it, and not in a temporary
/// folder that may be small or be memory.
ReadOptions read_options_for(const Path& store, const ImportOptions& options) {
  ReadOptions reading{.variant = options.variant,
                      .spool = std::make_shared<Spool>(is_url(store) ? Path() : local_path(store))};
  if (options.on_skip) {
    reading.on_skip = options.on_skip;
  }
  if (options.save.progress) {
    using Clock = std::chrono::steady_clock;
    reading.while_checking = [progress = options.save.progress, last = Clock::now()]() mutable {
      if (Clock::now() - last >= std::chrono::milliseconds(50)) {
        last = Clock::now();
        progress(0, 0);
      }
    };
  }
  return reading;
}

Checkpoint read_source(const Path& given, const Path& store, const ImportOptions& options) {
  return with_storage_errors("read", [&] {
    if (is_url(given) && !huggingface::is_on_hub(given)) {
      // The URL is not shown, since it may have a password or a signature.
      throw Error(ErrorCode::InvalidArgument,
                  "the source is a URL; download it, or for a model on the hub write "
                  "hf://OWNER/MODEL");
    }
    ReadOptions reading = read_options_for(store, options);
    const Path named = sole_checkpoint_in(without_last_slash(
        huggingface::is_on_hub(given) ? download(given, options, reading) : local_path(given)));
    const Path source = source_in(named, options.format);
    if (is_lfs_pointer(source)) {
      refuse_if_something_else(source);
    }
    const Converter& converter =
        options.format ? converter_named(*options.format) : converter_of(source);
    if (options.variant && !(converter.reads_variants && std::filesystem::is_directory(source))) {
      refuse(ErrorCode::InvalidArgument, source,
             "is no Hugging Face folder, and so has no variants");
    }
    Checkpoint checkpoint = converter.read(source, reading);
    if (source != named) {
      attach_files_beside(source, checkpoint.attachments, reading);
    }
    if (is_one_shard(source) && options.on_skip) {
      options.on_skip(
          (huggingface::is_on_hub(given) ? given : source).parent_path(),
          "the file is one shard of the checkpoint there; name that folder to import all of it");
    }
    about_file(source, "a state", [&] { check_state(checkpoint.state); });
    return checkpoint;
  });
}

SnapshotInfo save_checkpoint(const Store& store, const Path& source, Checkpoint checkpoint,
                             const ImportOptions& options) {
  SaveOptions save = options.save;
  if (checkpoint.with_model) {
    store.flush();
    join_model(store, source, options, checkpoint);
  }
  save.step = save.step ? save.step : checkpoint.step;
  save.properties.merge(checkpoint.properties);
  Attachments attachments = save.attachments.value_or(Attachments());
  attachments.merge(checkpoint.attachments);
  save.attachments = std::move(attachments);
  save.drop_attachments = {"*"};  // The parent's files describe another model.
  return store.save(checkpoint.state, save);
}

}  // namespace ckptdb::formats

namespace ckptdb {

SnapshotInfo import_file(const formats::Path& source, const Store& store,
                         const ImportOptions& options) {
  return save_checkpoint(store, source, formats::read_source(source, store.path(), options),
                         options);
}

SnapshotInfo import_file(const formats::Path& source, const formats::Path& store,
                         const ImportOptions& options, OpenOptions open) {
  formats::Checkpoint checkpoint = formats::read_source(source, store, options);
  open.mode = Mode::Append;
  return save_checkpoint(Store::open(store, open), source, std::move(checkpoint), options);
}

}  // namespace ckptdb
