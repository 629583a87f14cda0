#pragma once

#include <optional>

#include "safetensors/reader.hpp"

// The weights of a folder from before safetensors, which torch.save wrote.

namespace ckptdb::formats::huggingface {

/// Its pytorch_model.bin, or the index of that file's shards.
[[nodiscard]] std::optional<Path> find_pickled_weights(const Path& folder);

[[nodiscard]] safetensors::Weights read_pickled_weights(const Path& file_or_index);

}  // namespace ckptdb::formats::huggingface
