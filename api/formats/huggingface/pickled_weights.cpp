#include "huggingface/pickled_weights.hpp"

#include <map>

#include "common/nodes.hpp"
#include "torch/converter.hpp"

namespace ckptdb::formats::huggingface {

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

}  // namespace ckptdb::formats::huggingface
