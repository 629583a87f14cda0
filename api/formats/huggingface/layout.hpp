#pragma once

// Decides from the names and sizes of a model folder's files which of them are its weights, which
// are attached, and which are left out. It opens only configs, so it also chooses what to download.

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats::huggingface {

inline constexpr std::string_view kAnotherCopy = "it is another copy of the weights";

/// The files that list a pipeline's parts, each of which has a folder.
inline constexpr std::array<std::string_view, 3> kPipelineFiles{
    "model_index.json", "modular_model_index.json", "modules.json"};

/// One model's weights.
struct Part {
  std::string key;                  ///< In the state: "model", or the folder of a pipeline's part.
  std::string file;                 ///< The one file, or the index of the shards.
  std::vector<std::string> shards;  ///< As far as their names tell.
  std::string usual_name;           ///< Of a safetensors file for these weights, with its folder.
};

struct Layout {
  std::vector<Part> parts;
  /// The optimizers, and Accelerate's further models, by their keys in the state.
  std::map<std::string, FolderEntry> training_files;
  std::vector<FolderEntry> attachments;  ///< Of any size that may be attached.
  std::vector<std::pair<std::string, std::string_view>> left_out;  ///< Each name, and why.
};

/// `folder` is for messages. `configs` is the local folder that has the configs, which may name the
/// weights. Throws NotFound if there are no weights, or none of the variant, and InvalidArgument,
/// with the candidates, if it is not clear which are meant.
[[nodiscard]] Layout layout_of(const Path& folder, const std::vector<FolderEntry>& files,
                               const std::optional<std::string>& variant,
                               const std::optional<Path>& configs);

/// Whether it is named as a file, a shard or an index of a model's weights.
[[nodiscard]] bool is_named_as_weights(const Path& file);
/// The same, and by a name that Hugging Face's libraries look for.
[[nodiscard]] bool has_usual_name(const Path& file);

/// The files among `files` that belong with this one: its index and all the shards.
[[nodiscard]] std::vector<std::string> files_of_same_weights(const std::string& file,
                                                             const std::vector<FolderEntry>& files);

}  // namespace ckptdb::formats::huggingface
