#include "huggingface/contents.hpp"

#include <algorithm>
#include <set>

#include "common/folder_listing.hpp"
#include "common/nodes.hpp"
#include "common/run_record.hpp"
#include "huggingface/config.hpp"
#include "huggingface/layout.hpp"
#include "huggingface/reader.hpp"
#include "huggingface/weights_name.hpp"
#include "safetensors/writer.hpp"

namespace ckptdb::formats::huggingface {
namespace {

class ContentsFinder {
 public:
  ContentsFinder(const ExportView& snapshot, const ExportOptions& options)
      : snapshot_(snapshot), options_(options) {
    const std::vector<std::string> listed = recorded_names(snapshot, "not_exported");
    const std::set<std::string> left_out(listed.begin(), listed.end());
    for (const std::string& name : snapshot.attachments()) {
      if (!left_out.contains(name)) {
        contents_.attachments.emplace(name, name);
      }
    }
  }

  Contents find() {
    const std::vector<Child> parts = parts_of_pipeline();
    const auto chosen = std::ranges::find(parts, options_.root.value_or(""), &Child::part);
    if (chosen != parts.end()) {
      keep_only_folder(chosen->key + "/");
      add_weights(chosen->key, "", {chosen->part, options_.include});
    } else if (!parts.empty() && options_.root.value_or("").empty()) {
      add_pipeline(parts);
    } else if (const auto record = trainers_record()) {
      contents_.weights = *record;
      if (!record->empty()) {
        correct_config("", record->front(), true);
      }
    } else {
      add_weights(std::string(kModelKey), "", weights_of(snapshot_, options_));
    }
    return std::move(contents_);
  }

 private:
  [[nodiscard]] bool has(const std::string& path) const {
    return contents_.attachments.contains(path);
  }

  /// The keys of the state that have a folder of their own. Only their names are valid.
  [[nodiscard]] std::vector<Child> parts_of_pipeline() const {
    if (std::ranges::none_of(kPipelineFiles,
                             [&](std::string_view name) { return has(std::string(name)); })) {
      return {};
    }
    std::vector<Child> parts = children_in(snapshot_.tree());
    std::erase_if(parts, [&](const Child& child) {
      return !is_plain_file_name(child.key) ||
             (!has(fmt::format("{}/{}", child.key, kConfig)) &&
              !imported_file_of(snapshot_, child.key).value_or("").starts_with(child.key + "/"));
    });
    return parts;
  }

  /// A Trainer's record is of the whole model, so a choice of tensors goes by their own names.
  [[nodiscard]] std::optional<std::vector<WeightsFile>> trainers_record() const {
    const bool is_whole = options_.root.value_or(std::string(kModelKey)) == kModelKey;
    return is_whole && options_.include.empty() ? recorded_weights(snapshot_) : std::nullopt;
  }

  void keep_only_folder(const std::string& folder) {
    for (const auto& [path, name] : std::exchange(contents_.attachments, {})) {
      if (path.starts_with(folder)) {
        contents_.attachments.emplace(path.substr(folder.size()), name);
      }
    }
  }

  void add_pipeline(const std::vector<Child>& parts) {
    const Value selected = snapshot_.tree({"", options_.include});
    for (const Child& part : parts) {
      if (entry_in(selected, part.key) != nullptr) {
        add_weights(part.key, part.key + "/", {part.part, options_.include});
      }
    }
    for (const auto& [path, name] : contents_.attachments) {
      const std::string folder = Path(path).parent_path();
      if (options_.on_change && !folder.empty() && Path(path).filename() == kConfig &&
          !has(std::string(kPipelineFiles[2])) && entry_in(selected, folder) == nullptr) {
        options_.on_change(folder,
                           "a part of the pipeline that has no tensors here, as its config alone");
      }
    }
  }

  void add_weights(const std::string& key, const std::string& folder, const Selection& selection) {
    contents_.weights.push_back({folder + weights_name(key, folder), flatten(snapshot_, selection),
                                 safetensors::metadata_of(snapshot_)});
    correct_config(folder, contents_.weights.back(), false);
  }

  /// Each library looks for its weights under a name of its own.
  [[nodiscard]] std::string weights_name(const std::string& key, const std::string& folder) const {
    if (const auto imported = imported_file_of(snapshot_, key);
        imported && has_usual_name(*imported)) {
      return Path(*imported).filename();
    }
    const bool has_adapter =
        has(folder + "adapter_model.safetensors") || has(folder + "adapter_model.bin");
    if (has(folder + "adapter_config.json") && !has_adapter &&
        (!config_in(folder) || holds_an_adapter())) {
      return "adapter_model.safetensors";
    }
    return config_in(folder).value_or("").find("\"_diffusers_version\"") != std::string::npos
               ? "diffusion_pytorch_model.safetensors"
               : "model.safetensors";
  }

  /// PEFT starts the names of an adapter's weights in this way, or has only a prompt.
  [[nodiscard]] bool holds_an_adapter() const {
    const std::vector<FlatTensor> tensors = flatten(snapshot_, weights_of(snapshot_, options_));
    return std::ranges::all_of(tensors, [](const FlatTensor& tensor) {
      return tensor.key.starts_with("base_model.") || tensor.key == "prompt_embeddings";
    });
  }

  [[nodiscard]] std::optional<std::string> config_in(const std::string& folder) const {
    const auto found = contents_.attachments.find(folder + std::string(kConfig));
    if (found == contents_.attachments.end()) {
      return std::nullopt;
    }
    return std::string(text_in(snapshot_.attachment(found->second)));
  }

  /// A config beside an adapter is that of its base, whose weights are elsewhere.
  void correct_config(const std::string& folder, const WeightsFile& weights, bool is_own) {
    if (const auto config = config_in(folder); config && !is_adapter(weights)) {
      contents_.configs[folder + std::string(kConfig)] = with_dtype_of(
          weights.tensors, without_weights_name(*config), is_own, snapshot_.cast_to().has_value());
    }
  }

  const ExportView& snapshot_;
  const ExportOptions& options_;
  Contents contents_;
};

}  // namespace

bool is_adapter(const WeightsFile& weights) { return Path(weights.name).stem() == kAdapterStem; }

std::optional<std::string> imported_file_of(const ExportView& snapshot, std::string_view key) {
  const auto* path =
      property_in<std::string>(snapshot.info().properties, fmt::format("{}{}", kFileProperty, key));
  return path != nullptr && stays_in_folder(*path) ? std::optional(*path) : std::nullopt;
}

Contents contents_of(const ExportView& snapshot, const ExportOptions& options) {
  return ContentsFinder(snapshot, options).find();
}

}  // namespace ckptdb::formats::huggingface
