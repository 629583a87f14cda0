#include "huggingface/layout.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <regex>
#include <set>

#include "common/folder_files.hpp"
#include "common/folder_listing.hpp"
#include "huggingface/config.hpp"
#include "huggingface/weights_name.hpp"

namespace ckptdb::formats::huggingface {
namespace {

/// Copies of a model's weights for other libraries, by their paths from its folder. Exported beside
/// weights that have changed, they would be stale.
constexpr auto kOtherWeights = std::to_array({
    "diffusion_flax_model*",
    "openvino_model*",
    "tf_model*.h5*",
    "flax_model*.msgpack*",
    "rust_model.ot",
    "*.gguf",
    "*model*.onnx",
    "*model*.onnx_data",
    "*.tflite",
    "onnx/*",
    "openvino/*",
    "coreml/*",
});

/// A sub-folder with one of these is a checkpoint of its own.
constexpr auto kCheckpointFiles =
    std::to_array({"*/trainer_state.json", "*/*.distcp", "*/random_states_0.pkl"});

constexpr const char* kDeepSpeedFiles = "*/*mp_rank_*_states.pt";

/// A Trainer saves one optimizer. Accelerate numbers each optimizer and model after the first.
std::optional<std::string> key_of_training_file(const std::string& name) {
  static const std::regex kName(
      R"((optimizer(?:_\d{1,4})?)\.(?:pt|bin)|(model_\d{1,4})\.safetensors|pytorch_model(?:_fsdp)?(_\d{1,4})\.bin)");
  std::smatch match;
  if (!std::regex_match(name, match, kName)) {
    return std::nullopt;
  }
  return match[3].matched ? "model" + match.str(3) : match.str(match[1].matched ? 1 : 2);
}

bool matches_any(std::span<const char* const> globs, const std::string& name, int flags = 0) {
  return std::ranges::any_of(globs, [&](const char* glob) {
    return ::fnmatch(glob, name.c_str(), flags | FNM_CASEFOLD) == 0;
  });
}

std::string first_folder_of(const std::string& name) {
  return name.find('/') != std::string::npos ? name.substr(0, name.find('/')) : "";
}

/// The files of one set of weights.
struct Candidate {
  WeightsId id;
  std::string file;  ///< The one file or else the index. Empty if there are only shards.
  std::vector<std::string> shards;
};

class LayoutFinder {
 public:
  LayoutFinder(const Path& folder, const std::vector<FolderEntry>& files,
               const std::optional<std::string>& variant, const std::optional<Path>& configs)
      : folder_(folder),
        files_(files),
        variant_(in_lower_case(variant.value_or(""))),
        configs_(configs) {
    std::map<WeightsId, Candidate> by_id;
    for (const FolderEntry& file : files) {
      if (matches_any(kCheckpointFiles, file.name, FNM_PATHNAME)) {
        checkpoints_[first_folder_of(file.name)] = kAnotherCheckpoint;
      } else if (matches_any({&kDeepSpeedFiles, 1}, file.name, FNM_PATHNAME)) {
        checkpoints_.try_emplace(
            first_folder_of(file.name),
            "it is DeepSpeed's state; --format deepspeed imports that instead");
      }
      if (const auto name = WeightsName::of(file.name)) {
        Candidate& candidate =
            by_id.try_emplace(name->id, Candidate{name->id, "", {}}).first->second;
        if (name->is_shard) {
          candidate.shards.push_back(file.name);
        } else if (candidate.file.empty() || !name->is_index) {
          candidate.file = file.name;
        }
      }
    }
    for (auto& [id, candidate] : by_id) {
      candidates_[id.folder].push_back(std::move(candidate));
    }
  }

  Layout find() {
    is_pipeline() ? add_parts_of_pipeline() : add_part("", kModelKey);
    if (layout_.parts.empty()) {
      refuse(ErrorCode::NotFound, folder_, "is a pipeline, and none of its folders has weights");
    }
    if (!variant_.empty() && !has_variant_) {
      refuse(ErrorCode::NotFound, folder_, "has no weights of the variant {}", quote(variant_));
    }
    layout_.left_out.assign(checkpoints_.begin(), checkpoints_.end());
    for (const FolderEntry& file : files_) {
      if (!taken_.contains(file.name) && !checkpoints_.contains(first_folder_of(file.name))) {
        add_other(file);
      }
    }
    note_parts_without_weights();
    return std::move(layout_);
  }

 private:
  [[nodiscard]] bool has_file(std::string_view name) const {
    return std::ranges::find(files_, name, &FolderEntry::name) != files_.end();
  }

  [[nodiscard]] std::string named_in(const Path& folder) const {
    return configs_ ? weights_named_in(*configs_ / folder) : "";
  }

  /// A model of Sentence Transformers lists its modules too, but mostly has its weights at the top.
  bool is_pipeline() {
    const bool has_own_weights = !candidates_[""].empty() && !candidates_[""][0].id.is_unusual;
    return has_file(kPipelineFiles[0]) || has_file(kPipelineFiles[1]) ||
           (has_file(kPipelineFiles[2]) && !has_own_weights);
  }

  void add_parts_of_pipeline() {
    for (const auto& [folder, candidates] : candidates_) {
      if (!folder.empty() && !folder.has_parent_path() && !checkpoints_.contains(folder) &&
          (!candidates[0].id.is_unusual || !named_in(folder).empty())) {
        add_part(folder, folder.native());
      }
    }
  }

  /// Only a model has a config by this name, except among Sentence Transformers' modules.
  void note_parts_without_weights() {
    if (!has_file(kPipelineFiles[0]) && !has_file(kPipelineFiles[1])) {
      return;
    }
    for (const FolderEntry& file : layout_.attachments) {
      const std::string part = first_folder_of(file.name);
      if (file.name == fmt::format("{}/{}", part, kConfig) && !chosen_.contains(part)) {
        layout_.left_out.emplace_back(part,
                                      "it is a part of the pipeline with no weights that Diffusers "
                                      "would load, so only its other files are kept");
      }
    }
  }

  void add_part(const Path& folder, std::string_view key) {
    const Candidate chosen = choose(folder);
    const std::string stem = chosen.id.is_unusual || chosen.id.stem.starts_with("pytorch_model")
                                 ? "model"
                                 : chosen.id.stem;
    const bool is_sharded = extension_of(chosen.file) == ".json";
    layout_.parts.push_back({std::string(key), chosen.file,
                             is_sharded ? chosen.shards : std::vector<std::string>(),
                             folder / (stem + ".safetensors")});
    taken_.insert(chosen.file);
    taken_.insert(layout_.parts.back().shards.begin(), layout_.parts.back().shards.end());
    chosen_.emplace(folder, chosen.id);
    has_variant_ = has_variant_ || chosen.id.variant == variant_;
  }

  /// A part of a pipeline that lacks the variant has its plain weights, as in Diffusers.
  Candidate choose(const Path& folder) {
    std::vector<Candidate> found = candidates_[folder];
    if (found.empty()) {
      refuse(ErrorCode::NotFound, folder_, "holds no .safetensors file or pytorch_model.bin{}",
             largest_files());
    }
    if (const std::string name = named_in(folder); !name.empty()) {
      const auto named = std::ranges::find(found, (folder / name).native(), &Candidate::file);
      if (named == found.end()) {
        refuse(ErrorCode::NotFound, folder_ / folder / name,
               "is not among its folder's weights, and the config names it as those");
      }
      return *named;
    }
    const WeightsId best = found[0].id;
    if (best.is_unusual && !has_file(kConfig)) {
      refuse_rivals(found[0]);
    }
    std::erase_if(found, [&](const Candidate& each) {
      return each.id.is_unusual != best.is_unusual || each.id.is_adapter != best.is_adapter;
    });
    // Beside an index, any other file is a stray, as a value head is.
    const auto is_index = [](const Candidate& each) { return extension_of(each.file) == ".json"; };
    if (best.is_unusual && std::ranges::any_of(found, is_index)) {
      std::erase_if(found, std::not_fn(is_index));
    }
    for (const std::string& variant : {variant_, std::string()}) {
      const auto is_of_it = [&](const Candidate& each) { return each.id.variant == variant; };
      if (std::ranges::any_of(found, is_of_it)) {
        std::erase_if(found, std::not_fn(is_of_it));
      }
    }
    if (best.is_unusual ? found.size() > 1 : found[0].id.variant != found.back().id.variant) {
      refuse(ErrorCode::InvalidArgument, folder_ / folder,
             "has no single model.safetensors or index of shards; {} one of {}",
             best.is_unusual ? "name the file to import," : "choose with --variant",
             listed(names_of(found)));
    }
    const auto whole =
        std::ranges::find_if(found, [](const Candidate& each) { return !each.file.empty(); });
    if (whole == found.end()) {
      refuse(ErrorCode::InvalidArgument, folder_ / folder,
             "has no index of shards for {}, so they may be only part of a model",
             listed({found[0].shards.begin(), found[0].shards.end()}));
    }
    return *whole;
  }

  /// With no config and no usual name, nothing says that these weights are the folder's model.
  void refuse_rivals(const Candidate& weights) const {
    constexpr auto kCheckpoints = std::to_array({"*.pt", "*.pth", "*.ckpt", "*.gguf"});
    constexpr auto kTrainingFiles =
        std::to_array({"optimizer*", "scheduler*", "scaler*", "rng_state*"});
    std::vector<Path> names = names_of({weights});
    for (const FolderEntry& file : files_) {
      if (matches_any(kCheckpoints, file.name, FNM_PATHNAME) &&
          !matches_any(kTrainingFiles, file.name)) {
        names.emplace_back(file.name);
      }
    }
    (void)single_match(names, folder_);
  }

  static std::vector<Path> names_of(const std::vector<Candidate>& candidates) {
    std::vector<Path> names;
    names.reserve(candidates.size());
    for (const Candidate& each : candidates) {
      names.emplace_back(each.file.empty() ? each.shards[0] : each.file);
    }
    return names;
  }

  [[nodiscard]] std::string largest_files() const {
    constexpr std::uint64_t kLarge = 1U << 20U;
    std::vector<Path> names;
    for (const FolderEntry& file : files_) {
      if (file.size >= kLarge && first_folder_of(file.name).empty()) {
        names.emplace_back(file.name);
      }
    }
    return names.empty() ? "" : "; name the file to import, such as " + listed(names);
  }

  void add_other(const FolderEntry& file) {
    const std::string folder =
        chosen_.contains(first_folder_of(file.name)) ? first_folder_of(file.name) : "";
    const std::string below = folder.empty() ? file.name : file.name.substr(folder.size() + 1);
    const auto name = WeightsName::of(file.name);
    const bool is_usual = name && !name->id.is_unusual;
    const auto taken = is_usual ? chosen_.find(name->id.folder) : chosen_.end();
    const auto key = key_of_training_file(file.name);
    if ((taken != chosen_.end() && taken->second.is_adapter == name->id.is_adapter) ||
        matches_any(kOtherWeights, below)) {
      layout_.left_out.emplace_back(file.name, kAnotherCopy);
    } else if (key && !layout_.training_files.contains(*key) && !chosen_.contains(*key) &&
               (key->starts_with(kOptimizerKey) || has_file("random_states_0.pkl"))) {
      layout_.training_files.emplace(*key, file);
    } else if (file.size > kLargestAttachment && !is_usual) {
      // The model needs other weights of a usual name, such as an adapter's, whatever their size.
      layout_.left_out.emplace_back(file.name, kTooLargeToAttach);
    } else {
      layout_.attachments.push_back(file);
    }
  }

  const Path& folder_;
  const std::vector<FolderEntry>& files_;
  std::string variant_;
  const std::optional<Path>& configs_;
  bool has_variant_ = false;
  std::map<Path, std::vector<Candidate>> candidates_;    ///< By folder, with the best first.
  std::map<std::string, std::string_view> checkpoints_;  ///< Sub-folders, and why each is left out.
  std::map<Path, WeightsId> chosen_;
  std::set<std::string> taken_;
  Layout layout_;
};

}  // namespace

Layout layout_of(const Path& folder, const std::vector<FolderEntry>& files,
                 const std::optional<std::string>& variant, const std::optional<Path>& configs) {
  return LayoutFinder(folder, files, variant, configs).find();
}

bool is_named_as_weights(const Path& file) { return WeightsName::of(file).has_value(); }

bool has_usual_name(const Path& file) {
  const auto name = WeightsName::of(file);
  return name && !name->id.is_unusual;
}

std::vector<std::string> files_of_same_weights(const std::string& file,
                                               const std::vector<FolderEntry>& files) {
  const auto own = WeightsName::of(file);
  std::vector<std::string> names{file};
  for (const FolderEntry& other : files) {
    if (const auto name = WeightsName::of(other.name);
        own && own->is_index && name && name->is_shard && name->id == own->id) {
      names.push_back(other.name);
    }
  }
  return names;
}

}  // namespace ckptdb::formats::huggingface
