#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/flat_tensors.hpp"
#include "safetensors/header.hpp"

namespace ckptdb::formats::huggingface {

struct WeightsFile {
  std::string name;
  std::vector<FlatTensor> tensors;
  safetensors::Metadata metadata;
};

/// The weights that `save_pretrained` would have written, as a Trainer recorded them, or nothing if
/// the snapshot has no such record. Throws Corruption if the record is malformed, and NotFound or
/// Unsupported if a tensor that it needs has since been removed or reshaped.
[[nodiscard]] std::optional<std::vector<WeightsFile>> recorded_weights(const Snapshot& snapshot);

}  // namespace ckptdb::formats::huggingface
