#pragma once

// Reads and writes a TensorFlow bundle: an index, and the shards that hold the tensors' data.
// Reading checks every tensor against its checksum.

#include <map>
#include <string>
#include <vector>

#include "common/output_plan.hpp"
#include "tensorflow/table.hpp"

namespace ckptdb::formats::tensorflow {

/// Tensors by their keys. Strings are as strings.hpp has them.
using Bundle = std::map<std::string, Value>;

[[nodiscard]] Path shard_of(const Path& prefix, std::uint64_t shard, std::uint64_t count);

/// From the index's table. It joins slices into whole tensors.
[[nodiscard]] Bundle read_bundle(const Table& index, const Path& prefix);

/// One shard, and then the index. It reads each tensor for its checksum, once it knows that all
/// fit. Throws Unsupported for one that does not.
[[nodiscard]] std::vector<OutputFile> plan_bundle(const ExportView& snapshot, const Bundle& bundle,
                                                  const Path& prefix, const Progress& progress);

}  // namespace ckptdb::formats::tensorflow
