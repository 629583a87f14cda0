#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>

#include "ckptdb/internal/model_folder.hpp"
#include "common/blob.hpp"
#include "common/folder_listing.hpp"
#include "common/nodes.hpp"
#include "common/run_record.hpp"
#include "converters.hpp"
#include "huggingface/config.hpp"
#include "huggingface/pretrained.hpp"
#include "safetensors/reader.hpp"
#include "safetensors/writer.hpp"

namespace ckptdb::formats::huggingface {
namespace {

namespace fs = std::filesystem;
using safetensors::WeightsWriter;

/// The weights that torch.save wrote before safetensors: one file, or the index of its shards.
std::optional<Path> find_pickled_weights(const Path& folder) {
  for (const char* name : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    if (std::filesystem::is_regular_file(folder / name)) {
      return folder / name;
    }
  }
  return std::nullopt;
}

safetensors::Weights read_pickled_weights(const Path& file_or_index) {
  if (file_or_index.extension() != ".json") {
    return {torch::kConverter.read(file_or_index, {}), {file_or_index}};
  }
  std::map<std::string, std::map<std::string, Value>> shards;
  std::vector<Path> files{file_or_index};
  Dict model;
  for (const auto& [key, shard] : safetensors::read_index(file_or_index)) {
    if (!shards.contains(shard)) {
      const Value state =
          torch::kConverter.read(files.emplace_back(file_or_index.parent_path() / shard), {}).state;
      const Value* tensors = entry_in(state, kModelKey);
      for (const Child& child : children_in(tensors != nullptr ? *tensors : state)) {
        shards[shard].emplace(child.key, *child.value);
      }
    }
    const auto found = shards[shard].extract(key);
    if (!found || !found.mapped().is<Tensor>()) {
      refuse(ErrorCode::Corruption, file_or_index, "places {} in {}, which does not hold it",
             quote(key), quote(shard));
    }
    model.emplace_back(key, found.mapped());
  }
  for (const auto& [shard, unlisted] : shards) {
    if (!unlisted.empty()) {
      refuse(ErrorCode::Corruption, file_or_index, "does not place {} in {}, which holds it",
             quote(unlisted.begin()->first), quote(shard));
    }
  }
  return {{Dict{{std::string(kModelKey), std::move(model)}}}, std::move(files)};
}

constexpr std::string_view kConfig = "config.json";
constexpr std::string_view kAdapterWeights = "adapter_model.safetensors";
constexpr std::uint64_t kLargestAttachment = std::uint64_t{64} << 20U;

/// Other copies of the same weights. Exported beside weights that have changed, they would be
/// stale.
constexpr auto kOtherWeights = std::to_array({
    "model*.safetensors*",
    "pytorch_model*.bin*",
    "adapter_model.bin",
    "diffusion_pytorch_model*",
    "tf_model*.h5*",
    "flax_model*.msgpack*",
    "rust_model.ot",
    "*.gguf",
    "*.onnx",
    "*.onnx_data",
    "*.tflite",
    "onnx/*",
    "openvino/*",
    "coreml/*",
});

bool is_store(const Path& folder) {
  return fs::exists(folder / "catalog") && fs::exists(folder / "segments");
}

std::optional<std::string_view> reason_to_skip(const fs::directory_entry& entry, const Path& name) {
  if (entry.is_symlink() && !entry.exists()) {
    refuse(ErrorCode::NotFound, entry.path(), "is a link to a file that is missing");
  }
  if (!entry.is_regular_file()) {
    return "it is not a regular file";
  }
  if (std::ranges::any_of(
          kOtherWeights, [&](const char* glob) { return ::fnmatch(glob, name.c_str(), 0) == 0; })) {
    return "it is another copy of the weights";
  }
  if (entry.file_size() > kLargestAttachment) {
    return "it is larger than 64 MiB";
  }
  return std::nullopt;
}

bool has_safetensors(const Path& folder) {
  return !files_ending_in(safetensors::kFileSuffix, folder).empty() ||
         !files_ending_in(safetensors::kIndexSuffix, folder).empty();
}

Checkpoint read(const Path& folder, const ImportOptions& options) {
  if (!std::filesystem::is_directory(folder)) {
    throw Error("read", folder, std::filesystem::exists(folder) ? ENOTDIR : ENOENT);
  }
  const auto pickled = has_safetensors(folder) ? std::nullopt : find_pickled_weights(folder);
  safetensors::Weights weights = pickled
                                     ? read_pickled_weights(*pickled)
                                     : safetensors::read_weights(safetensors::find_weights(folder));
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    const Path& path = entry->path();
    if (path.filename().native().starts_with('.') || (entry->is_directory() && is_store(path))) {
      entry.disable_recursion_pending();
      continue;
    }
    if ((entry->is_directory() && !entry->is_symlink()) ||
        std::ranges::find(weights.files, path) != weights.files.end()) {
      continue;
    }
    const Path name = path.lexically_relative(folder);
    if (const auto reason = reason_to_skip(*entry, name); !reason) {
      weights.checkpoint.attachments[name] = {.shape = {entry->file_size()},
                                              .data = bytes_in_file(path, 0)};
    } else if (options.on_skip) {
      options.on_skip(path, *reason);
    }
  }
  return std::move(weights.checkpoint);
}

Match recognises(const Path& source) {
  return has_safetensors(source) || find_pickled_weights(source) ? Match::ByContent : Match::No;
}

/// A name that suggests a file of some other format was not meant for a folder.
bool suits(const Destination& to) {
  constexpr auto kFileSuffixes = std::to_array<std::string_view>(
      {".bin", ".ckpt", ".dat", ".gguf", ".h5", ".index", ".json", ".npz", ".onnx", ".pdiparams",
       ".pdopt", ".pdparams", ".pkl", ".pt", ".pth"});
  return to.is_folder ||
         std::ranges::find(kFileSuffixes, to.path.extension().native()) == kFileSuffixes.end();
}

/// Each library looks for its weights under a name of its own.
std::string weights_name(const Snapshot& snapshot, const std::vector<std::string>& attachments) {
  if (std::ranges::binary_search(attachments, kConfig)) {
    const Bytes config = snapshot.attachment(kConfig);
    const auto mark = std::as_bytes(std::span(std::string_view("\"_diffusers_version\"")));
    return std::search(config.begin(), config.end(), mark.begin(), mark.end()) == config.end()
               ? "model.safetensors"
               : "diffusion_pytorch_model.safetensors";
  }
  return std::ranges::binary_search(attachments, "adapter_config.json")
             ? std::string(kAdapterWeights)
             : "model.safetensors";
}

/// A Trainer's record is of the whole model, so a choice of tensors goes by their own names.
std::optional<std::vector<WeightsFile>> record_for(const Snapshot& snapshot,
                                                   const ExportOptions& options) {
  const bool is_whole = options.root.value_or(std::string(kModelKey)) == kModelKey;
  return is_whole && options.include.empty() ? recorded_weights(snapshot) : std::nullopt;
}

WeightsFile as_they_are_named(const Snapshot& snapshot, const ExportOptions& options) {
  return {weights_name(snapshot, snapshot.attachments()),
          flatten(snapshot, weights_of(snapshot, options)), safetensors::metadata_of(snapshot)};
}

std::vector<std::string> attachments_of_the_model(const Snapshot& snapshot) {
  const std::vector<std::string> listed = recorded_names(snapshot, "not_exported");
  const std::set<std::string> left_out(listed.begin(), listed.end());
  std::vector<std::string> names = snapshot.attachments();
  std::erase_if(names, [&](const std::string& name) { return left_out.contains(name); });
  return names;
}

/// What the folder holds. Its config is the attached one, with a dtype that rounds no weight.
struct Contents {
  std::vector<WeightsFile> weights;
  std::vector<std::string> attachments;
  std::optional<std::string> config{};
};

Contents contents_of(const Snapshot& snapshot, const ExportOptions& options) {
  const auto record = record_for(snapshot, options);
  Contents contents{record ? *record : std::vector{as_they_are_named(snapshot, options)},
                    attachments_of_the_model(snapshot)};
  if (std::ranges::count(contents.attachments, kConfig) > 0 && !contents.weights.empty()) {
    const std::string config(text_in(snapshot.attachment(kConfig)));
    contents.config = with_dtype_of(contents.weights[0].tensors, config, record.has_value());
  }
  return contents;
}

void write(const Snapshot& snapshot, const Destination& to, const ExportOptions& options) {
  const Contents contents = contents_of(snapshot, options);
  const std::vector<std::string>& attachments = contents.attachments;
  std::vector<WeightsWriter> writers;
  for (const auto& [name, tensors, metadata] : contents.weights) {
    // PEFT reads no shards.
    const auto layout = Path(name).filename() == kAdapterWeights
                            ? WeightsWriter::Layout::OneFile
                            : WeightsWriter::Layout::ShardsIfLarge;
    writers.emplace_back(snapshot, options, name, layout, tensors, metadata);
    for (const std::string& file : writers.back().file_names()) {
      if (std::ranges::count(attachments, file) > 0) {
        refuse(ErrorCode::Unsupported, file, "is both an attachment and the name of the weights");
      }
    }
  }
  Staging staging(to.path, Staging::Target::Folder);
  for (const std::string& name : attachments) {
    StreamFile file = staging.create(name);
    if (name == kConfig && contents.config) {
      file.write(*contents.config);
    } else {
      snapshot.stream_attachment(name,
                                 [&](std::span<const std::byte> piece) { file.write(piece); });
    }
    file.sync();
  }
  for (const WeightsWriter& writer : writers) {
    writer.write(staging);
  }
  staging.publish();
}

}  // namespace

const Converter kConverter{"huggingface", recognises, suits, read, write};

}  // namespace ckptdb::formats::huggingface

ckptdb::ModelFolder ckptdb::describe_model_folder(const Snapshot& snapshot) {
  formats::check_equal_on_all_ranks(snapshot, {});
  auto contents = formats::huggingface::contents_of(snapshot, {});
  ModelFolder folder{std::move(contents.attachments), std::move(contents.config)};
  for (auto& file : contents.weights) {
    for (formats::FlatTensor& tensor : file.tensors) {
      folder.weights.push_back({file.name, std::move(tensor.key), std::move(tensor.info),
                                static_cast<bool>(tensor.view), tensor.view_offset,
                                std::move(tensor.view_strides)});
    }
  }
  return folder;
}
