#include "safetensors/writer.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "safetensors/header.hpp"
#include "safetensors/reader.hpp"

namespace ckptdb::formats::safetensors {
namespace {

/// The largest power of two that divides the size of an item.
std::uint64_t alignment_of(const FlatTensor& tensor) {
  const std::uint64_t size = item_size(tensor.info.dtype);
  return size & -size;
}

OutputFile plan_file(const Path& name, std::vector<FlatTensor>& tensors, const Metadata& metadata) {
  // The format allows no padding, so only this order keeps every tensor aligned.
  std::ranges::stable_sort(tensors, std::greater<>(), alignment_of);
  OutputFile file(name);
  file.add(encode_header(tensors, metadata));
  for (const FlatTensor& tensor : tensors) {
    if (tensor.view) {
      file.add(Blob{byte_size(tensor.info.dtype, tensor.info.shape), tensor.view});
    } else {
      file.add(tensor.info);
    }
  }
  return file;
}

}  // namespace

Metadata metadata_of(const ExportView& snapshot) {
  Metadata metadata{{"format", "pt"}};  // transformers refuses a file that names no format.
  for (const auto& [name, value] : snapshot.info().properties) {
    const auto* text = std::get_if<std::string>(&value);
    if (text != nullptr && name.starts_with(kPropertyPrefix)) {
      metadata[name.substr(kPropertyPrefix.size())] = *text;
    }
  }
  return metadata;
}

std::vector<OutputFile> plan_weights(const std::string& name, std::vector<FlatTensor> tensors,
                                     const Metadata& metadata, Sharding sharding,
                                     std::uint64_t shard_bytes) {
  std::vector<std::vector<FlatTensor>> shards(1);
  std::uint64_t last_bytes = 0;
  std::uint64_t total_bytes = 0;
  for (FlatTensor& tensor : tensors) {
    const std::uint64_t size = byte_size(tensor.info.dtype, tensor.info.shape);
    if (sharding != Sharding::Never && last_bytes > 0 && last_bytes + size > shard_bytes) {
      shards.emplace_back();
      last_bytes = 0;
    }
    shards.back().push_back(std::move(tensor));
    last_bytes += size;
    total_bytes += size;
  }
  if (sharding != Sharding::Always && shards.size() == 1) {
    return {plan_file(name, shards[0], metadata)};
  }
  const std::string stem = name.substr(0, in_lower_case(name).rfind(kFileSuffix));
  std::vector<OutputFile> files;
  nlohmann::json index{{"metadata", {{"total_size", total_bytes}}},
                       {"weight_map", nlohmann::json::object()}};
  for (std::vector<FlatTensor>& shard : shards) {
    const Path file =
        fmt::format("{}-{:05}-of-{:05}{}", stem, files.size() + 1, shards.size(), kFileSuffix);
    files.push_back(plan_file(file, shard, metadata));
    for (const FlatTensor& tensor : shard) {
      index["weight_map"][tensor.key] = file.filename().native();
    }
  }
  OutputFile& listing =
      files.emplace_back(sharding == Sharding::Always ? name : stem + std::string(kIndexSuffix));
  try {
    listing.add(index.dump(2) + "\n");
  } catch (const nlohmann::json::exception&) {
    refuse(ErrorCode::Unsupported, listing.name(), "cannot list shards whose names are not UTF-8");
  }
  return files;
}

}  // namespace ckptdb::formats::safetensors
