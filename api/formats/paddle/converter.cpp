#include <algorithm>
#include <array>
#include <set>

#include "common/folder_listing.hpp"
#include "common/nodes.hpp"
#include "converters.hpp"
#include "paddle/jit.hpp"
#include "paddle/state.hpp"
#include "pickle/reader.hpp"

namespace ckptdb::formats::paddle {
namespace {

constexpr std::string_view kLayerState = ".pdparams";
constexpr std::string_view kOptimizerState = ".pdopt";
constexpr std::array kJitSuffixes{kInfo, kParameters, std::string_view(".pdmodel"),
                                  std::string_view(".json"), kMeta};

Path without_jit_suffix(const Path& path) {
  for (const std::string_view suffix : kJitSuffixes) {
    if (has_suffix(path, suffix)) {
      return path.native().substr(0, path.native().size() - suffix.size());
    }
  }
  return path;
}

bool is_file(const Path& prefix, std::string_view suffix) {
  return std::filesystem::is_regular_file(with_suffix(prefix, suffix));
}

bool is_jit(const Path& prefix) {
  return program_of(prefix) || is_file(prefix, kParameters) || is_file(prefix, kInfo);
}

bool is_state_file(const Path& path) {
  return extension_of(path) == kLayerState || extension_of(path) == kOptimizerState;
}

/// The prefixes of a folder's programs, but for those of other methods; or else of its state dicts.
std::vector<Path> prefixes_in(const Path& folder) {
  std::set<Path> jit;
  std::set<Path> states;
  for (const Path& file : files_ending_in("", folder)) {
    if (const Path prefix = without_jit_suffix(file); prefix != file && is_jit(prefix)) {
      jit.insert(prefix);
    } else if (extension_of(file) == kLayerState) {
      states.insert(Path(file).replace_extension());
    }
  }
  std::vector<Path> prefixes;
  std::ranges::copy_if(
      jit.empty() ? states : jit, std::back_inserter(prefixes), [&](const Path& prefix) {
        return !prefix.has_extension() || !jit.contains(Path(prefix).replace_extension());
      });
  return prefixes;
}

Match recognises(const Path& source) {
  if (std::filesystem::is_directory(source)) {
    return prefixes_in(source).empty() ? Match::No : Match::ByContent;
  }
  if (!std::filesystem::is_regular_file(source)) {
    return is_jit(source) || is_file(source, kLayerState) ? Match::ByContent : Match::No;
  }
  // torch's legacy files are pickles too, but start with a long number.
  const std::string start = start_of_file(source, 24);
  const bool is_pickle = pickle::starts_pickle(start) &&
                         start.find("\x8a\x0a\x6c\xfc") == std::string::npos &&
                         extension_of(source) != ".pt" && extension_of(source) != ".pth";
  const Path prefix = without_jit_suffix(source);
  if (prefix != source && is_jit(prefix)) {
    return Match::ByContent;
  }
  return is_pickle || is_state_file(source) ? Match::ByName : Match::No;
}

Checkpoint read(const Path& source, const ReadOptions& options) {
  const Path prefix = std::filesystem::is_directory(source)
                          ? single_match(prefixes_in(source), source)
                          : without_jit_suffix(source);
  if (prefix == source && std::filesystem::is_regular_file(source)) {
    return read_state(source);
  }
  if (is_jit(prefix) || !is_file(prefix, kLayerState)) {
    for (const std::string_view suffix : {kLayerState, kOptimizerState}) {
      if (is_file(prefix, suffix)) {
        options.on_skip(with_suffix(prefix, suffix),
                        "the program beside it is taken; name this file to import it");
      }
    }
    return read_jit(prefix);
  }
  Checkpoint checkpoint = read_state(with_suffix(prefix, kLayerState));
  const Value* model = entry_in(checkpoint.state, kModelKey);
  if (model != nullptr && is_file(prefix, kOptimizerState)) {
    const Checkpoint optimizer = read_state(with_suffix(prefix, kOptimizerState));
    checkpoint.state = optimizer.with_model(*model).value_or(
        Dict{{std::string(kModelKey), *model},
             {std::string(kOptimizerKey), *entry_in(optimizer.state, kOptimizerKey)}});
  }
  return checkpoint;
}

std::vector<OutputFile> plan_files(const ExportView& snapshot, const Path& name,
                                   const ExportOptions& options) {
  std::vector<OutputFile> files;
  const Path prefix = without_jit_suffix(name);
  if (is_state_file(name)) {
    (extension_of(name) == kLayerState ? write_parameters : write_optimizer_state)(
        snapshot, options, files.emplace_back(name));
  } else if (std::ranges::binary_search(snapshot.attachments(), kLayoutAttachment)) {
    files = plan_jit(snapshot, options, prefix);
  } else if (prefix != name) {
    unsupported("the snapshot has no Paddle program, which {} needs; export a .pdparams",
                quote(name.native()));
  } else {
    write_parameters(snapshot, options, files.emplace_back(with_suffix(name, kLayerState)));
    const auto optimizer =
        options.root || !options.include.empty() ? std::nullopt : subtree(snapshot, kOptimizerKey);
    if (optimizer && entry_in(*optimizer, "param_groups") == nullptr) {
      write_optimizer_state(snapshot, options,
                            files.emplace_back(with_suffix(name, kOptimizerState)));
    }
  }
  return files;
}

void write(const ExportView& snapshot, const Destination& to, const ExportOptions& options) {
  write_files(snapshot, plan_files(snapshot, to.is_folder ? "model" : to.path.filename(), options),
              to.path, to.is_folder, options.progress);
}

bool suits(const Destination& to) {
  return !to.is_folder && (is_state_file(to.path) || extension_of(to.path) == kParameters ||
                           extension_of(to.path) == ".pdmodel");
}

}  // namespace

const Converter kConverter{"paddle", recognises, suits, read, write};

}  // namespace ckptdb::formats::paddle
