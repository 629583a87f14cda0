#include "run_folder.hpp"

#include <algorithm>
#include <set>

#include "common/folder_files.hpp"
#include "common/folder_listing.hpp"
#include "converters.hpp"
#include "gguf/reader.hpp"
#include "huggingface/layout.hpp"
#include "huggingface/weights_name.hpp"
#include "registry.hpp"

namespace ckptdb::formats {
namespace {

namespace fs = std::filesystem;

/// Without the extensions, and without the numbers of a split file.
std::string name_of(const Path& source) {
  constexpr std::string_view kSplitEnding = "-00001-of-00002";
  if (fs::is_directory(source)) {
    return source.filename();
  }
  Path name = source.filename();
  while (name.has_extension() &&
         name.extension().native().find_first_of("0123456789-_=") == std::string::npos) {
    name = name.stem();
  }
  const bool is_split = gguf::files_of_set(source).size() > 1;
  return name.native().substr(0, name.native().size() - (is_split ? kSplitEnding.size() : 0));
}

/// A Trainer saves its last model in the run's folder itself.
bool has_own_model(const Path& folder) {
  return std::ranges::any_of(files_ending_in("", folder), [](const Path& file) {
    return huggingface::has_usual_name(file) &&
           huggingface::WeightsName::of(file)->id.variant.find_first_of("0123456789") != 0;
  });
}

bool is_file_of_model(const Path& file) {
  const std::string name = name_of(file);
  return !fs::is_directory(file) && series_of(name).empty() &&
         (huggingface::has_usual_name(file) || extension_of(file) == ".bin" ||
          name == "optimizer" || name == "scheduler" || name == "rng_state");
}

std::vector<RunCheckpoint> list_checkpoints(const Path& folder, const ReadOptions& options) {
  const bool is_model = has_own_model(folder);
  std::vector<Path> sources = checkpoints_in(folder);
  // A link such as "last.ckpt" gives way to what it leads to.
  std::ranges::stable_sort(sources, {}, [](const Path& source) { return fs::is_symlink(source); });
  std::set<Path> real_paths;
  std::vector<RunCheckpoint> checkpoints;
  for (const Path& source : sources) {
    if (!real_paths.insert(fs::canonical(source)).second) {
      options.on_skip(source, "it is a link to another of the checkpoints");
    } else if (!is_model || !is_file_of_model(source)) {
      // Paddle's prefix stands for the optimizer's file too.
      const bool is_prefixed =
          extension_of(source) == ".pdparams" && !fs::exists(Path(source).replace_extension());
      checkpoints.push_back(
          {is_prefixed ? Path(source).replace_extension() : source, std::nullopt, name_of(source)});
    }
  }
  if (is_model && !checkpoints.empty()) {
    checkpoints.push_back({folder, std::nullopt, "final"});
  }
  return checkpoints;
}

/// An entry is reported if it is named like the checkpoints, and belongs to none of them.
void report_unusable(const Path& folder, const std::vector<RunCheckpoint>& checkpoints,
                     const ReadOptions& options) {
  std::set<std::string> names;
  for (const RunCheckpoint& checkpoint : checkpoints) {
    names.insert(checkpoint.name);
  }
  const std::string series = series_of(checkpoints[0].name);
  for (const Path& entry : files_ending_in("", folder)) {
    const std::string name = name_of(entry);
    if (is_unfinished(entry)) {
      options.on_skip(entry, "its save has not finished");
    } else if (series_of(name) == series && !names.contains(name) && !is_secondary(entry) &&
               !is_checkpoint(entry)) {
      options.on_skip(entry, "it is named like the checkpoints, but is of no known format");
    }
  }
}

/// A sub-folder beside the series, such as "ema", may have a series of its own.
void leave_out_other_runs(std::vector<RunCheckpoint>& checkpoints, const ReadOptions& options) {
  const bool has_series = std::ranges::count_if(checkpoints, [](const auto& each) {
                            return each.step.has_value();
                          }) > 1;
  std::erase_if(checkpoints, [&](const RunCheckpoint& each) {
    const bool is_a_run = !each.step && fs::is_directory(each.source) &&
                          !is_checkpoint(each.source) && checkpoints_in(each.source).size() > 1;
    if (is_a_run && !has_series) {
      refuse(ErrorCode::InvalidArgument, each.source,
             "holds several checkpoints, and the folder above it no series; name it instead");
    }
    if (is_a_run) {
      options.on_skip(each.source,
                      "it holds several checkpoints; import it by itself, with --branch");
    }
    return is_a_run;
  });
}

/// The frameworks keep the checkpoints in a sub-folder of the run's.
std::optional<Path> sub_folder_of(const std::vector<RunCheckpoint>& checkpoints) {
  if (checkpoints.size() != 1 || is_checkpoint(checkpoints[0].source) ||
      !series_of(checkpoints[0].name).empty()) {
    return std::nullopt;
  }
  return checkpoints[0].source;
}

}  // namespace

std::vector<RunCheckpoint> checkpoints_of_run(const Path& folder, const ReadOptions& options) {
  if (!fs::is_directory(folder)) {
    throw Error("read", folder, fs::exists(folder) ? ENOTDIR : ENOENT);
  }
  const bool is_one_itself = std::ranges::any_of(
      std::array{&dcp::kConverter, &deepspeed::kConverter, &orbax::kConverter},
      [&](const Converter* each) { return each->recognises_source(folder) == Match::ByLayout; });
  std::vector<RunCheckpoint> checkpoints =
      is_one_itself ? std::vector<RunCheckpoint>() : list_checkpoints(folder, options);
  if (checkpoints.empty()) {
    refuse(
        ErrorCode::NotFound, folder, "{}",
        is_one_itself || has_own_model(folder)
            ? "is one checkpoint; import it without --all"
            : "holds no checkpoint of any known format; name the folder that has the checkpoints");
  }
  if (const auto below = sub_folder_of(checkpoints)) {
    return checkpoints_of_run(*below, options);
  }
  find_steps(folder, checkpoints);
  leave_out_other_runs(checkpoints, options);
  std::ranges::sort(checkpoints, {}, [](const RunCheckpoint& each) {
    return std::tuple(!each.step, each.step, each.name);
  });
  const auto twin =
      std::ranges::adjacent_find(checkpoints, [](const RunCheckpoint& a, const RunCheckpoint& b) {
        return a.step == b.step && (a.step || a.name == b.name);
      });
  if (twin != checkpoints.end()) {
    refuse(ErrorCode::InvalidArgument, folder,
           "has two checkpoints of one {}: {}; move one away, or link those of one run into a "
           "folder of their own",
           twin->step ? "step" : "name", listed({twin->source, std::next(twin)->source}));
  }
  report_unusable(folder, checkpoints, options);
  return checkpoints;
}

std::vector<Path> files_of_source(const Path& source) {
  std::vector<Path> files;
  if (fs::is_directory(source)) {
    for (fs::recursive_directory_iterator entry(source), end; entry != end; ++entry) {
      if (entry->is_regular_file()) {
        files.push_back(entry->path());
      } else if (is_store(entry->path()) || entry->path().filename().native().starts_with('.')) {
        entry.disable_recursion_pending();
      }
    }
    std::ranges::sort(files);
    return files;
  }
  const std::string extension = extension_of(source);
  const bool is_alone = fs::exists(source) && extension != ".index" && extension != ".json" &&
                        extension != ".pdiparams";
  if (is_alone) {
    return gguf::files_of_set(source);
  }
  const std::string prefix = fs::exists(source) ? name_of(source) : source.filename().native();
  for (const Path& file : files_ending_in("", source.parent_path())) {
    const std::string name = file.filename();
    if (fs::is_regular_file(file) && (name.starts_with(prefix + ".") ||
                                      (extension == ".json" && name.starts_with(prefix + "-0")))) {
      files.push_back(file);
    }
  }
  return files;
}

}  // namespace ckptdb::formats
