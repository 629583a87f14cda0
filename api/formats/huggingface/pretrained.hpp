#pragma once

// A Trainer's snapshot records which files and keys `save_pretrained` would have written. An export
// follows that record, so that `from_pretrained` finds the weights that it expects.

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

/// Nothing if the snapshot has no record. Throws Corruption if the record is malformed, and
/// NotFound or Unsupported if a tensor that it needs has since been removed or reshaped.
[[nodiscard]] std::optional<std::vector<WeightsFile>> recorded_weights(const ExportView& snapshot);

}  // namespace ckptdb::formats::huggingface
