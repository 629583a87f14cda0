#include "safetensors/writer.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/blob.hpp"
#include "common/progress_meter.hpp"
#include "safetensors/header.hpp"
#include "safetensors/reader.hpp"

namespace ckptdb::formats::safetensors {
namespace {

/// The largest power of two that divides the size of an item.
std::uint64_t alignment_of(const FlatTensor& tensor) {
  const std::uint64_t size = item_size(tensor.info.dtype);
  return size & -size;
}

}  // namespace

Metadata metadata_of(const Snapshot& snapshot) {
  Metadata metadata{{"format", "pt"}};  // transformers refuses a file that names no format.
  for (const auto& [name, value] : snapshot.info().properties) {
    const auto* text = std::get_if<std::string>(&value);
    if (text != nullptr && name.starts_with(kPropertyPrefix)) {
      metadata[name.substr(kPropertyPrefix.size())] = *text;
    }
  }
  return metadata;
}

WeightsWriter::WeightsWriter(const Snapshot& snapshot, const ExportOptions& options,
                             const std::string& name, Layout layout)
    : WeightsWriter(snapshot, options, name, layout,
                    flatten(snapshot, weights_of(snapshot, options)), metadata_of(snapshot)) {}

WeightsWriter::WeightsWriter(const Snapshot& snapshot, const ExportOptions& options,
                             const std::string& name, Layout layout,
                             std::vector<FlatTensor> tensors, const Metadata& metadata)
    : snapshot_(snapshot), progress_(options.progress), shards_(1) {
  std::uint64_t shard_bytes = 0;
  for (FlatTensor& tensor : tensors) {
    const std::uint64_t size = byte_size(tensor.info.dtype, tensor.info.shape);
    if (layout != Layout::OneFile && shard_bytes > 0 && shard_bytes + size > options.shard_bytes) {
      shards_.emplace_back();
      shard_bytes = 0;
    }
    shards_.back().tensors.push_back(std::move(tensor));
    shard_bytes += size;
    total_bytes_ += size;
  }
  const std::string stem = name.substr(0, name.rfind(kFileSuffix));
  if (layout == Layout::Shards || shards_.size() > 1) {
    index_name_ = stem + std::string(kIndexSuffix);
  }
  std::size_t number = 0;
  for (Shard& shard : shards_) {
    shard.file_name = index_name_.empty() ? name
                                          : fmt::format("{}-{:05}-of-{:05}{}", stem, ++number,
                                                        shards_.size(), kFileSuffix);
    // The format allows no padding, so only this order keeps every tensor aligned.
    std::ranges::stable_sort(shard.tensors, std::greater<>(), alignment_of);
    shard.header = encode_header(shard.tensors, metadata);
  }
}

std::vector<std::string> WeightsWriter::file_names() const {
  std::vector<std::string> names;
  for (const Shard& shard : shards_) {
    names.push_back(shard.file_name);
  }
  if (!index_name_.empty()) {
    names.push_back(index_name_);
  }
  return names;
}

void WeightsWriter::write(Staging& staging) const {
  ProgressMeter meter(progress_, total_bytes_);
  for (const Shard& shard : shards_) {
    StreamFile file = staging.create(shard.file_name, &meter);
    file.write(shard.header);
    for (const FlatTensor& tensor : shard.tensors) {
      const auto sink = [&](std::span<const std::byte> piece) {
        file.write(piece);
        meter.add(piece.size());
      };
      if (tensor.view) {
        Blob{byte_size(tensor.info.dtype, tensor.info.shape), tensor.view}.stream(sink);
      } else {
        snapshot_.stream(tensor.info.name, sink);
      }
    }
    file.sync();
  }
  if (!index_name_.empty()) {
    StreamFile file = staging.create(index_name_);
    file.write(encode_index());
    file.sync();
  }
}

std::string WeightsWriter::encode_index() const {
  nlohmann::json index{{"metadata", {{"total_size", total_bytes_}}},
                       {"weight_map", nlohmann::json::object()}};
  for (const Shard& shard : shards_) {
    for (const FlatTensor& tensor : shard.tensors) {
      index["weight_map"][tensor.key] = shard.file_name;
    }
  }
  try {
    return index.dump(2) + "\n";
  } catch (const nlohmann::json::exception&) {
    refuse(ErrorCode::Unsupported, index_name_, "cannot list shards whose names are not UTF-8");
  }
}

}  // namespace ckptdb::formats::safetensors
