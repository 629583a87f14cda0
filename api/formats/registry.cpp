#include "registry.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <map>
#include <regex>

#include "common/folder_listing.hpp"
#include "common/staging.hpp"
#include "converters.hpp"
#include "deepspeed/files.hpp"
#include "gguf/reader.hpp"
#include "huggingface/weights_name.hpp"
#include "step_names.hpp"

namespace ckptdb::formats {
namespace {

namespace fs = std::filesystem;

/// The first that suits a destination gets it. A folder suits nearly any name, and so comes last.
constexpr std::array kConverters{
    &safetensors::kConverter, &torch::kConverter,  &dcp::kConverter,
    &deepspeed::kConverter,   &orbax::kConverter,  &gguf::kConverter,
    &npz::kConverter,         &ort::kConverter,    &torchsharp::kConverter,
    &tensorflow::kConverter,  &paddle::kConverter, &huggingface::kConverter};

std::string known_formats() { return fmt::format("{}", fmt::join(format_names(), ", ")); }

struct BestMatch {
  Match match;
  std::vector<std::string> formats;
};

BestMatch best_match_for(const Path& source) {
  std::map<Match, std::vector<std::string>> matches;
  for (const Converter* converter : kConverters) {
    matches[converter->recognises_source(source)].emplace_back(converter->name);
  }
  auto& [match, names] = *matches.rbegin();
  const auto is_named_for = [&](const std::string& name) {
    return converter_named(name).suits_destination({source, false});
  };
  if (match != Match::No && !fs::is_directory(source) && std::ranges::any_of(names, is_named_for)) {
    std::erase_if(names, std::not_fn(is_named_for));
  }
  return {match, names};
}

[[noreturn]] void refuse_as_unknown(const Path& source) {
  if (!fs::exists(source)) {
    throw Error("read", source, ENOENT);
  }
  if (!fs::is_directory(source)) {
    refuse_if_something_else(source);
    refuse_if_named_as_something_else(source);
    refuse(ErrorCode::Unsupported, source,
           "matches none of the known formats: {}; if it is one of them but damaged, --format will "
           "tell how",
           known_formats());
  }
  if (is_store(source)) {
    refuse(ErrorCode::InvalidArgument, source,
           "is a store already; to take its snapshots, use: ckptdb copy");
  }
  if (fs::exists(source / "data.pkl")) {
    refuse(ErrorCode::Unsupported, source,
           "is a file of torch.save that has been unpacked; import the file, or zip the folder");
  }
  const std::vector<Path> inside = checkpoints_in(source);
  if (!inside.empty() && fs::is_regular_file(source / "latest")) {
    refuse(ErrorCode::InvalidArgument, source,
           "has a file 'latest' that names none of its checkpoints; name one of {}",
           listed(inside));
  }
  if (inside.empty()) {
    refuse(ErrorCode::NotFound, source,
           "holds no .safetensors file, nor a checkpoint of any other known format: {}",
           known_formats());
  }
  refuse(
      ErrorCode::InvalidArgument, source, "is no checkpoint itself, but holds {}; name one{}",
      listed(inside),
      has_steps(inside) ? ", or if they are steps of one run, import this folder with --all" : "");
}

}  // namespace

const Converter& converter_named(const std::string& format) {
  const auto* found = std::ranges::find(kConverters, format, &Converter::name);
  if (found == kConverters.end()) {
    throw Error(ErrorCode::InvalidArgument, fmt::format("there is no format {}; there are: {}",
                                                        quote(format), known_formats()));
  }
  return **found;
}

const Converter& converter_of(const Path& source) {
  const auto [match, names] = best_match_for(source);
  if (match == Match::No) {
    refuse_as_unknown(source);
  }
  if (names.size() > 1) {
    refuse(ErrorCode::InvalidArgument, source, "is ambiguous: it could be {}; choose with --format",
           fmt::join(names, " or "));
  }
  return converter_named(names[0]);
}

const Converter& converter_for(const Destination& destination) {
  const auto* found = std::ranges::find_if(
      kConverters, [&](const Converter* each) { return each->suits_destination(destination); });
  // A stream is one file, and its name seldom says which.
  if (is_stream(destination.path) &&
      (found == kConverters.end() || *found == &huggingface::kConverter)) {
    return safetensors::kConverter;
  }
  if (found == kConverters.end()) {
    std::vector<std::string> names = format_names();
    std::erase_if(names, [](const auto& name) { return converter_named(name).write == nullptr; });
    refuse(ErrorCode::Unsupported, destination.path,
           "has a name that tells none of the known formats; choose with --format from {}",
           fmt::join(names, ", "));
  }
  return **found;
}

bool is_secondary(const Path& file) {
  const auto weights = huggingface::WeightsName::of(file);
  const std::string extension = extension_of(file);
  return (weights && weights->is_shard) || gguf::files_of_set(file)[0] != file ||
         extension.starts_with(".data-") || file.filename() == "checkpoint" ||
         extension == ".pdopt" || extension == ".pdmodel" || extension == ".info" ||
         extension == ".meta" || (extension == ".json" && !weights);
}

bool is_one_shard(const Path& file) {
  static const std::regex kOnlyShard(R"(-0*1-of-0*1(?!\d))");
  const auto weights = huggingface::WeightsName::of(file);
  const bool is_of_several =
      weights && weights->is_shard && !std::regex_search(file.filename().native(), kOnlyShard);
  return fs::is_regular_file(file) && (is_of_several || deepspeed::is_state_file(file));
}

bool is_unfinished(const Path& path) {
  constexpr auto kExtensions =
      std::to_array<std::string_view>({".tmp", ".temp", ".part", ".partial", ".incomplete"});
  const std::string name = path.filename();
  return std::ranges::count(kExtensions, extension_of(path)) > 0 ||
         name.starts_with("tmp-checkpoint-") ||
         name.find(orbax::kUnfinishedMark) != std::string::npos;
}

bool is_checkpoint(const Path& path) {
  if (fs::is_directory(path)) {
    return !is_store(path) && best_match_for(path).match != Match::No;
  }
  if (!fs::is_regular_file(path) || is_secondary(path)) {
    return false;
  }
  // Any pickle might be Paddle's, and a damaged file still has its name.
  const BestMatch best = best_match_for(path);
  return best.match > Match::ByName || extension_of(path) == ".ckpt" ||
         (best.match == Match::ByName &&
          converter_named(best.formats[0]).suits_destination({path, false}));
}

std::vector<Path> checkpoints_in(const Path& folder) {
  std::vector<Path> entries = files_ending_in("", folder);
  std::erase_if(entries, [](const Path& entry) {
    return is_unfinished(entry) ||
           (!is_checkpoint(entry) &&
            (is_store(entry) || std::ranges::none_of(files_ending_in("", entry), is_checkpoint)));
  });
  return entries;
}

Path sole_checkpoint_in(const Path& source) {
  if (const std::string revision = start_of_file(source / "refs/main", NAME_MAX);
      is_plain_file_name(revision) && fs::is_directory(source / "snapshots" / revision)) {
    return source / "snapshots" / revision;
  }
  const std::vector<Path> entries = files_ending_in("", source);
  const bool is_wrapper =
      entries.size() == 1 && best_match_for(source).match == Match::No && is_checkpoint(entries[0]);
  return is_wrapper ? entries[0] : source;
}

std::optional<Path> sole_file_in(const Path& folder) {
  if (!fs::is_directory(folder) || is_store(folder) || best_match_for(folder).match != Match::No) {
    return std::nullopt;
  }
  // By any other name it may be a side file of a model in an unknown format.
  constexpr auto kNames = std::to_array<std::string_view>(
      {"model", "checkpoint", "ckpt", "weights", "state", "state_dict"});
  const std::vector<Path> inside = checkpoints_in(folder);
  if (inside.size() != 1 || !fs::is_regular_file(inside[0]) ||
      std::ranges::any_of(files_ending_in("", folder), is_unfinished)) {
    return std::nullopt;
  }
  const std::string name = in_lower_case(inside[0].filename());
  return std::ranges::count(kNames, name.substr(0, name.find('.'))) > 0 ? std::optional(inside[0])
                                                                        : std::nullopt;
}

}  // namespace ckptdb::formats

std::vector<std::string> ckptdb::format_names() {
  std::vector<std::string> names;
  names.reserve(formats::kConverters.size());
  for (const formats::Converter* converter : formats::kConverters) {
    names.emplace_back(converter->name);
  }
  return names;
}
