#pragma once

// What a snapshot's model folder holds: which files of weights, with which tensors, and which of
// its attachments. An export writes this, and a model that loads straight from a snapshot reads it.

#include <map>
#include <string>
#include <vector>

#include "huggingface/pretrained.hpp"

namespace ckptdb::formats::huggingface {

struct Contents {
  std::vector<WeightsFile> weights{};
  /// By its path in the folder, the name of each attachment.
  std::map<std::string, std::string> attachments{};
  /// By path, what takes the place of an attached config: the same, with a dtype that rounds no
  /// weight.
  std::map<std::string, std::string> configs{};
};

/// A pipeline has a folder for each part. With one of its parts as the root, the contents are those
/// of that folder.
[[nodiscard]] Contents contents_of(const ExportView& snapshot, const ExportOptions& options);

[[nodiscard]] bool is_adapter(const WeightsFile& weights);

/// The path of the file that a key of the state was imported from, if a property has it.
[[nodiscard]] std::optional<std::string> imported_file_of(const ExportView& snapshot,
                                                          std::string_view key);

}  // namespace ckptdb::formats::huggingface
