#include "run_folder.hpp"

#include <algorithm>
#include <charconv>
#include <map>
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

constexpr std::string_view kDigits = "0123456789";

/// A whole number in a name, and the word before it.
struct Number {
  std::string label;
  std::int64_t value;
};

/// A fraction, such as the loss in "epoch=3-loss=0.25", is no number of steps.
std::vector<Number> numbers_in(const std::string& name) {
  const std::string text = in_lower_case(name);
  std::vector<Number> numbers;
  for (std::size_t start = text.find_first_of(kDigits); start != std::string::npos;) {
    const std::size_t end = std::min(text.find_first_not_of("0123456789.", start), text.size());
    const std::string digits = text.substr(start, text.find_last_not_of('.', end - 1) + 1 - start);
    std::string label = text.substr(0, start);
    label.erase(label.find_last_not_of("=_- .") + 1);
    label.erase(0, label.find_last_not_of("abcdefghijklmnopqrstuvwxyz") + 1);
    std::int64_t value = 0;
    if (const auto [rest, error] =
            std::from_chars(digits.data(), digits.data() + digits.size(), value);
        error == std::errc() && rest == digits.data() + digits.size()) {
      numbers.push_back({std::move(label), value});
    }
    start = text.find_first_of(kDigits, end);
  }
  return numbers;
}

/// The word that says which number is the step. The first that any name has decides for them all.
std::optional<std::size_t> rank_of_label(const std::string& label) {
  static const std::vector<std::set<std::string>> kLabels{
      {"step", "steps", "globalstep", "iter", "iters", "iteration", "it", "update", "updates"},
      {"checkpoint", "ckpt"},
      {"epoch", "epochs", "ep"}};
  const auto found =
      std::ranges::find_if(kLabels, [&](const auto& words) { return words.contains(label); });
  return found != kLabels.end() ? std::optional(static_cast<std::size_t>(found - kLabels.begin()))
                                : std::nullopt;
}

class StepFinder {
 public:
  StepFinder(const Path& folder, std::vector<RunCheckpoint>& checkpoints)
      : folder_(folder), checkpoints_(checkpoints) {
    for (const RunCheckpoint& checkpoint : checkpoints) {
      numbers_.push_back(numbers_in(checkpoint.name));
    }
  }

  void find() {
    for (std::size_t rank = 0; rank < 3; ++rank) {
      if (take_labelled(rank)) {
        return;
      }
    }
    take_the_number_that_varies();
  }

 private:
  /// Returns whether any name has such a label, and the steps then differ. In "checkpoint_1_500"
  /// the label is that of the epoch.
  bool take_labelled(std::size_t rank) {
    std::set<std::int64_t> distinct;
    std::size_t count = 0;
    for (std::size_t at = 0; at < checkpoints_.size(); ++at) {
      const auto found = std::ranges::find_if(
          numbers_[at], [&](const Number& number) { return rank_of_label(number.label) == rank; });
      checkpoints_[at].step =
          found != numbers_[at].end() ? std::optional(found->value) : std::nullopt;
      if (found != numbers_[at].end()) {
        distinct.insert(found->value);
        ++count;
      }
    }
    // Where steps are named as such, equal ones are for the caller to refuse.
    return count > 0 && (rank == 0 || distinct.size() == count);
  }

  /// In "resnet50_7" the 50 is the same in every name. Of several numbers that vary, the last is
  /// taken if it alone gives the order that they all give.
  void take_the_number_that_varies() {
    std::size_t most = 0;
    for (const auto& numbers : numbers_) {
      most = std::max(most, numbers.size());
    }
    std::map<std::vector<std::int64_t>, std::vector<std::size_t>> in_order;
    for (std::size_t at = 0; at < checkpoints_.size(); ++at) {
      checkpoints_[at].step.reset();
      if (most > 0 && numbers_[at].size() == most) {
        std::vector<std::int64_t> values;
        std::ranges::transform(numbers_[at], std::back_inserter(values), &Number::value);
        in_order[values].push_back(at);
      }
    }
    for (std::size_t position = most; position-- > 0;) {
      const auto does_not_rise = [&](const auto& a, const auto& b) {
        return a.first[position] >= b.first[position];
      };
      if (std::ranges::adjacent_find(in_order, does_not_rise) == in_order.end()) {
        for (const auto& [values, owners] : in_order) {
          for (const std::size_t owner : owners) {
            checkpoints_[owner].step = values[position];
          }
        }
        return;
      }
    }
    std::vector<Path> names;
    std::ranges::transform(checkpoints_, std::back_inserter(names), &RunCheckpoint::source);
    refuse(ErrorCode::InvalidArgument, folder_,
           "has checkpoints whose names give no order of steps: {}; import each with --step",
           listed(names));
  }

  const Path& folder_;
  std::vector<RunCheckpoint>& checkpoints_;
  std::vector<std::vector<Number>> numbers_;
};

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
           huggingface::WeightsName::of(file)->id.variant.find_first_of(kDigits) != 0;
  });
}

bool is_file_of_model(const Path& file) {
  const std::string name = name_of(file);
  return !fs::is_directory(file) && numbers_in(name).empty() &&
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
    refuse(ErrorCode::NotFound, folder, "{}",
           is_one_itself || has_own_model(folder) ? "is one checkpoint; import it without --all"
                                                  : "holds no checkpoint of any known format");
  }
  StepFinder(folder, checkpoints).find();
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
