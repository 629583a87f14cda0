#include "common/folder_listing.hpp"
#include "converters.hpp"
#include "huggingface/layout.hpp"
#include "huggingface/reader.hpp"
#include "safetensors/reader.hpp"
#include "safetensors/writer.hpp"

namespace ckptdb::formats::safetensors {
namespace {

namespace fs = std::filesystem;

bool has_usual_name(const Path& path) {
  return has_suffix(path, kFileSuffix) || has_suffix(path, kIndexSuffix);
}

/// An index may have a variant in its name, and may be of the shards that torch.save wrote.
Match recognises(const Path& source) {
  if (!fs::is_regular_file(source)) {
    return Match::No;
  }
  const bool is_index = extension_of(source) == ".json" && huggingface::is_named_as_weights(source);
  return has_header(source)                   ? Match::ByContent
         : has_usual_name(source) || is_index ? Match::ByName
                                              : Match::No;
}

Checkpoint read(const Path& source, const ReadOptions& options) {
  if (!fs::is_directory(source)) {
    return extension_of(source) == ".json" ? huggingface::read_weights(source, options)
                                           : read_weights(source).checkpoint;
  }
  std::vector<FolderEntry> files;
  for (const Path& file : files_ending_in("", source)) {
    if (in_lower_case(file.filename()).find(kFileSuffix) != std::string::npos) {
      files.push_back({file.filename(), 0});
    }
  }
  const huggingface::Layout layout = huggingface::layout_of(source, files, options.variant, source);
  return read_weights(source / layout.parts[0].file).checkpoint;
}

void write(const ExportView& snapshot, const Destination& to, const ExportOptions& options) {
  const Sharding sharding = to.is_folder                        ? Sharding::IfLarge
                            : has_suffix(to.path, kIndexSuffix) ? Sharding::Always
                                                                : Sharding::Never;
  write_files(snapshot,
              plan_weights(to.is_folder ? "model.safetensors" : to.path.filename(),
                           flatten(snapshot, weights_of(snapshot, options)), metadata_of(snapshot),
                           sharding, options.shard_bytes),
              to.path, to.is_folder, options.progress);
}

}  // namespace

const Converter kConverter{
    "safetensors", recognises, [](const Destination& to) { return has_usual_name(to.path); },
    read,          write,      /*reads_variants=*/true};

}  // namespace ckptdb::formats::safetensors
