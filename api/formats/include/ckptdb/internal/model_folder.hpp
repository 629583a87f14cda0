#pragma once

// What an export to a Hugging Face folder would hold, for a language binding that gives a model its
// weights straight from the snapshot. This folder is not installed.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ckptdb/snapshot.hpp"

namespace ckptdb {

struct ModelWeight {
  std::string file;  ///< The path of its file of weights, before that is cut into shards.
  std::string key;
  TensorInfo info;  ///< The stored tensor, but with the weight's own shape.
  /// Whether the weight is a view of that tensor. Its offset and strides then count items, and stay
  /// within the tensor.
  bool is_view = false;
  std::uint64_t offset = 0;
  Shape strides{};
};

struct ModelFolder {
  std::vector<std::string> attachments{};  ///< Those that are the model's, and not a run's.
  std::optional<std::string> config{};     ///< Takes the place of the attached config.json.
  std::vector<ModelWeight> weights{};
};

/// Reads no tensor data. Throws what export_file() would before it writes.
[[nodiscard]] ModelFolder describe_model_folder(const Snapshot& snapshot);

}  // namespace ckptdb
