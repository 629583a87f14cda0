#include <algorithm>
#include <array>

#include "ckptdb/internal/model_folder.hpp"
#include "common/folder_listing.hpp"
#include "common/nodes.hpp"
#include "common/run_record.hpp"
#include "converters.hpp"
#include "huggingface/contents.hpp"
#include "huggingface/layout.hpp"
#include "huggingface/reader.hpp"
#include "safetensors/writer.hpp"
#include "torch/writer.hpp"

namespace ckptdb::formats::huggingface {
namespace {

Match recognises(const Path& source) {
  const auto is_telling = [](const Path& file) {
    return (is_named_as_weights(file) && !std::filesystem::is_directory(file)) ||
           std::ranges::count(kPipelineFiles, file.filename().native()) > 0;
  };
  return std::ranges::any_of(files_ending_in("", source), is_telling) ? Match::ByContent
                                                                      : Match::No;
}

Checkpoint read(const Path& folder, const ReadOptions& options) {
  if (!std::filesystem::is_directory(folder)) {
    throw Error("read", folder, std::filesystem::exists(folder) ? ENOTDIR : ENOENT);
  }
  return read_folder(folder, options);
}

/// A name that suggests a file of some other format was not meant for a folder.
bool suits(const Destination& to) {
  constexpr auto kFileSuffixes = std::to_array<std::string_view>(
      {".bin",     ".ckpt", ".dat", ".gguf", ".h5",        ".index", ".json",     ".keras",
       ".msgpack", ".npy",  ".npz", ".onnx", ".pdiparams", ".pdopt", ".pdparams", ".pkl",
       ".pt",      ".pth",  ".zip", ".gz",   ".tar",       ".xz",    ".zst",      ".safetensor"});
  return to.is_folder ||
         std::ranges::find(kFileSuffixes, extension_of(to.path)) == kFileSuffixes.end();
}

/// The optimizers and further models that were imported go back to their files.
void add_training_files(const ExportView& snapshot, const ExportOptions& options,
                        std::vector<OutputFile>& files) {
  const Value tree = snapshot.tree();
  for (const Child& child : children_in(tree)) {
    const auto file = imported_file_of(snapshot, child.key);
    if (!file || child.key == kModelKey || Path(*file).has_parent_path()) {
      continue;
    }
    if (is_named_as_weights(*file)) {
      std::ranges::move(
          plan_weights(*file, flatten(snapshot, {child.part}), safetensors::metadata_of(snapshot),
                       safetensors::Sharding::Never, options.shard_bytes),
          std::back_inserter(files));
    } else {
      files.push_back(torch::plan_file(snapshot, {child.part}, *file, options));
    }
  }
}

void write(const ExportView& snapshot, const Destination& to, const ExportOptions& options) {
  const Contents contents = contents_of(snapshot, options);
  std::vector<OutputFile> files;
  for (const auto& [path, name] : contents.attachments) {
    if (const auto config = contents.configs.find(path); config != contents.configs.end()) {
      files.emplace_back(path).add(config->second);
    } else {
      files.emplace_back(path).add_attachment(snapshot, name);
    }
  }
  if (!options.root && options.include.empty()) {
    add_training_files(snapshot, options, files);
  }
  for (const WeightsFile& weights : contents.weights) {
    using safetensors::Sharding;
    // PEFT reads no shards.
    std::ranges::move(plan_weights(weights.name, weights.tensors, weights.metadata,
                                   is_adapter(weights) ? Sharding::Never : Sharding::IfLarge,
                                   options.shard_bytes),
                      std::back_inserter(files));
  }
  write_files(snapshot, files, to.path, true, options.progress);
}

}  // namespace

const Converter kConverter{"huggingface", recognises, suits, read, write, /*reads_variants=*/true};

}  // namespace ckptdb::formats::huggingface

ckptdb::ModelFolder ckptdb::describe_model_folder(const Snapshot& snapshot) {
  const formats::ExportView view(snapshot);
  formats::check_equal_on_all_ranks(view, {});
  auto contents = formats::huggingface::contents_of(view, {});
  ModelFolder folder;
  for (const auto& attachment : contents.attachments) {
    folder.attachments.push_back(attachment.second);
  }
  if (const auto config = contents.configs.extract("config.json")) {
    folder.config = config.mapped();
  }
  for (auto& file : contents.weights) {
    for (formats::FlatTensor& tensor : file.tensors) {
      folder.weights.push_back({file.name, std::move(tensor.key), std::move(tensor.info),
                                static_cast<bool>(tensor.view), tensor.view_offset,
                                std::move(tensor.view_strides)});
    }
  }
  return folder;
}
