#include "deepspeed/files.hpp"

#include <algorithm>
#include <climits>

#include "common/blob.hpp"
#include "common/folder_listing.hpp"

namespace ckptdb::formats::deepspeed {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kModelSuffix = "_model_states.pt";
constexpr std::string_view kOptimizerSuffix = "_optim_states.pt";
constexpr std::string_view kFirstModelRank = "mp_rank_00";

bool has_state_files(const Path& folder) {
  return std::ranges::any_of(files_ending_in("_states.pt", folder), is_state_file);
}

void refuse_divided_models(const Path& folder) {
  for (const Path& file : files_ending_in("_states.pt", folder)) {
    const std::string name = file.filename();
    const char* division = name.find("expert_") != std::string::npos || name.starts_with("expp_")
                               ? "expert"
                           : name.starts_with("layer_") ? "pipeline"
                           : is_state_file(file) && name.find(kFirstModelRank) == std::string::npos
                               ? "tensor or pipeline"
                               : nullptr;
    if (division != nullptr) {
      refuse(
          ErrorCode::Unsupported, folder,
          "was saved with {} parallelism, as {} shows; load it in DeepSpeed, and save the engine "
          "with a Checkpointer",
          division, quote(name));
    }
  }
}

/// In the order of the ranks.
std::vector<Path> files_of_ranks(const Path& folder, std::string_view suffix) {
  std::vector<Path> found = files_ending_in(fmt::format("{}{}", kFirstModelRank, suffix), folder);
  if (found.size() == 1 && found[0].filename().native().starts_with(kFirstModelRank)) {
    return found;
  }
  const bool is_bf16 = !found.empty() && found[0].filename().native().starts_with("bf16_");
  std::vector<Path> files;
  while (files.size() < found.size()) {
    const Path& file =
        files.emplace_back(folder / fmt::format("{}zero_pp_rank_{}_{}{}", is_bf16 ? "bf16_" : "",
                                                files.size(), kFirstModelRank, suffix));
    if (!std::ranges::binary_search(found, file)) {
      refuse(ErrorCode::NotFound, file,
             "is missing, or the folder has the files of several saves: {}", listed(found));
    }
  }
  return files;
}

}  // namespace

bool is_state_file(const Path& path) {
  return path.filename().native().find("mp_rank_") != std::string::npos &&
         (has_suffix(path, kModelSuffix) || has_suffix(path, kOptimizerSuffix));
}

std::optional<Path> folder_of_files(const Path& source) {
  if (has_state_files(source)) {
    return source;
  }
  std::string tag =
      fs::is_directory(source) ? start_of_file(source / "latest", limits::kNameBytes) : "";
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  tag.erase(0, tag.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  tag.erase(tag.find_last_not_of(" \t\r\n") + 1);
  tag.erase(0, tag.find_first_not_of(" \t\r\n"));
  if (is_plain_file_name(tag) && tag.size() <= NAME_MAX && has_state_files(source / tag)) {
    return source / tag;
  }
  return std::nullopt;
}

Files::Files(const Path& folder) {
  refuse_divided_models(folder);
  models = files_of_ranks(folder, kModelSuffix);
  optimizers = files_of_ranks(folder, kOptimizerSuffix);
  if (models.empty()) {
    refuse(ErrorCode::NotFound, folder, "has no file that ends in {}", kModelSuffix);
  }
}

}  // namespace ckptdb::formats::deepspeed
