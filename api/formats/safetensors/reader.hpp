#pragma once

// Reads safetensors weights: one file, or shards with their index. Only the headers are
// read here. The data stays in the files until it is saved.

#include <string_view>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats::safetensors {

inline constexpr std::string_view kFileSuffix = ".safetensors";
inline constexpr std::string_view kIndexSuffix = ".safetensors.index.json";
/// A file's metadata is kept as properties with this in front of each key.
inline constexpr std::string_view kPropertyPrefix = "safetensors.";
/// Names the framework that wrote the file.
inline constexpr std::string_view kFormatProperty = "safetensors.format";

/// Whether the file starts as a safetensors file does.
[[nodiscard]] bool has_header(const Path& file);

using ShardByKey = std::map<std::string, std::string>;

/// Each shard is a file beside the index.
[[nodiscard]] ShardByKey read_index(const Path& index);

struct Weights {
  Checkpoint checkpoint;
  std::vector<Path> files;  ///< All that were read.
};

/// Reads the headers of one file, or of an index and all its shards.
[[nodiscard]] Weights read_weights(const Path& file_or_index);

}  // namespace ckptdb::formats::safetensors
