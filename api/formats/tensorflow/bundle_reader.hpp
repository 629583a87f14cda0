#pragma once

#include <map>
#include <string>

#include "tensorflow/table.hpp"

namespace ckptdb::formats::tensorflow {

/// Tensors by their keys. Strings are as strings.hpp has them.
using Bundle = std::map<std::string, Value>;

[[nodiscard]] Path shard_of(const Path& prefix, std::uint64_t shard, std::uint64_t count);

/// From the index's table. It checks all of the data, and joins slices into whole tensors.
[[nodiscard]] Bundle read_bundle(const Table& index, const Path& prefix);

}  // namespace ckptdb::formats::tensorflow
