#pragma once

// Plans a snapshot's weights as one safetensors file, or as shards with an index.

#include <cstdint>
#include <string>
#include <vector>

#include "common/flat_tensors.hpp"
#include "common/output_plan.hpp"
#include "safetensors/header.hpp"

namespace ckptdb::formats::safetensors {

/// What a file's header says of the snapshot, from its properties.
[[nodiscard]] Metadata metadata_of(const ExportView& snapshot);

enum class Sharding : std::uint8_t {
  Never,   ///< `name` is the file's.
  Always,  ///< `name` is the index's, <stem>.safetensors.index.json.
  IfLarge  ///< `name` is <stem>.safetensors, which becomes shards past `shard_bytes`.
};

/// The files in the order to write them, which has the index last.
[[nodiscard]] std::vector<OutputFile> plan_weights(const std::string& name,
                                                   std::vector<FlatTensor> tensors,
                                                   const Metadata& metadata, Sharding sharding,
                                                   std::uint64_t shard_bytes);

}  // namespace ckptdb::formats::safetensors
