#include "huggingface/reader.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "common/cast.hpp"
#include "common/folder_files.hpp"
#include "common/nodes.hpp"
#include "converters.hpp"
#include "huggingface/config.hpp"
#include "huggingface/layout.hpp"
#include "huggingface/weights_name.hpp"
#include "safetensors/reader.hpp"
#include "torch/reader.hpp"

namespace ckptdb::formats::huggingface {
namespace {

safetensors::Weights read_pickled_weights(const Path& file_or_index, const ReadOptions& options) {
  if (extension_of(file_or_index) != ".json") {
    return {torch::kConverter.read(file_or_index, options), {file_or_index}};
  }
  std::map<std::string, std::map<std::string, Value>> shards;
  std::vector<Path> files{file_or_index};
  Dict model;
  for (const auto& [key, shard] : safetensors::read_index(file_or_index)) {
    if (!shards.contains(shard)) {
      const Value state =
          torch::kConverter.read(files.emplace_back(file_or_index.parent_path() / shard), options)
              .state;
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

/// Weights with no word of their framework are PyTorch's, which is all that these libraries load.
Value as_weights_of_folder(const Checkpoint& weights) {
  const Value* own = entry_in(weights.state, kModelKey);
  // A state dict with values other than tensors is read as a whole state.
  const Value& model =
      own != nullptr && children_in(weights.state).size() == 1 ? *own : weights.state;
  std::set<DType> floats;
  for (const Child& child : children_in(model)) {
    if (const auto* tensor = child.value->get_if<Tensor>();
        tensor != nullptr && can_be_cast(tensor->dtype)) {
      floats.insert(tensor->dtype);
    }
  }
  const bool names_framework = weights.properties.contains(safetensors::kFormatProperty);
  std::map<const Tensor*, Value> made;  // So that ties stay.
  const Value entries =
      with_children(content_of(model), "", [&](const Value& node, const std::string& /*name*/) {
        if (!node.is<Tensor>()) {
          return node;
        }
        Tensor tensor = *node.get_if<Tensor>();
        tensor.kind = tensor.kind.empty() && !names_framework ? kTorchKind : tensor.kind;
        if (floats.size() > 1) {
          tensor.attributes.emplace(kCameWithConfig, true);
        }
        return made.try_emplace(node.get_if<Tensor>(), std::move(tensor)).first->second;
      });
  const auto* tagged = model.get_if<Tagged>();
  return tagged != nullptr ? Tagged{tagged->tag, entries, tagged->extra} : entries;
}

safetensors::Weights read_either(const Path& file, const ReadOptions& options) {
  const auto name = WeightsName::of(file);
  return name && name->id.is_pickled ? read_pickled_weights(file, options)
                                     : safetensors::read_weights(file);
}

}  // namespace

Checkpoint read_weights(const Path& file_or_index, const ReadOptions& options) {
  return read_either(file_or_index, options).checkpoint;
}

Checkpoint read_folder(const Path& folder, const ReadOptions& options) {
  const Layout layout = layout_of(folder, files_below(folder, options), options.variant, folder);
  Checkpoint checkpoint;
  Dict state;
  std::set<Path> read;  // An index may give its shards any names.
  for (const Part& part : layout.parts) {
    safetensors::Weights weights = read_either(folder / part.file, options);
    state.emplace_back(part.key, about_file(folder / part.file, "weights", [&] {
                         weights.checkpoint.state = without_links(weights.checkpoint.state);
                         return as_weights_of_folder(weights.checkpoint);
                       }));
    checkpoint.properties.merge(weights.checkpoint.properties);
    if (Path(part.usual_name).filename() != "model.safetensors" || part.key != kModelKey) {
      checkpoint.properties.emplace(std::string(kFileProperty) + part.key, part.usual_name);
    }
    read.insert(weights.files.begin(), weights.files.end());
  }
  for (const auto& [key, file] : layout.training_files) {
    const Path path = folder / file.name;
    if (is_named_as_weights(path) && !is_lfs_pointer(path)) {
      state.emplace_back(key, as_weights_of_folder(safetensors::read_weights(path).checkpoint));
    } else if (torch::kConverter.recognises_source(path) == Match::ByContent) {
      state.emplace_back(key, torch::read_value(path, key, options));
    } else {
      attach(folder, file, checkpoint.attachments, options);
      continue;
    }
    checkpoint.properties.emplace(std::string(kFileProperty) + key, file.name);
  }
  for (const auto& [name, reason] : layout.left_out) {
    if (!read.contains(folder / name)) {
      options.on_skip(folder / name,
                      fmt::format("{}{}", reason,
                                  is_lfs_pointer(folder / name) ? ", and a Git LFS pointer" : ""));
    }
  }
  for (const FolderEntry& file : layout.attachments) {
    if (!read.contains(folder / file.name)) {
      attach(folder, file, checkpoint.attachments, options, limits::kTensorBytes);
    }
  }
  checkpoint.state = std::move(state);
  return checkpoint;
}

}  // namespace ckptdb::formats::huggingface
