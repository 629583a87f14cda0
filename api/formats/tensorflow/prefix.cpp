#include "tensorflow/prefix.hpp"

#include <fnmatch.h>

#include <charconv>

#include "common/folder_listing.hpp"
#include "tensorflow/table.hpp"

namespace ckptdb::formats::tensorflow {
namespace {

constexpr std::string_view kLatestField = "model_checkpoint_path: \"";

bool is_state_file(const Path& path) {
  return start_of_file(path, kLatestField.size()) == kLatestField;
}

/// Only the file's name is taken, since the path may be of another machine, or lead anywhere.
Path latest_in(const Path& state_file) {
  const std::string text = start_of_file(state_file, 4 * limits::kNameBytes);
  std::string path;
  for (std::size_t at = kLatestField.size(); at < text.size() && text[at] != '"'; ++at) {
    unsigned char letter = static_cast<unsigned char>(text[at]);
    if (letter == '\\' && ++at < text.size()) {
      letter = static_cast<unsigned char>(text[at]);
      const char* end =
          std::from_chars(&text[at], text.data() + std::min(at + 3, text.size()), letter, 8).ptr;
      at += static_cast<std::size_t>(std::max<std::ptrdiff_t>(end - &text[at], 1) - 1);
    }
    path += static_cast<char>(letter);
  }
  const std::string name = path.substr(path.find_last_of("/\\") + 1);
  if (!is_plain_file_name(name)) {
    refuse(ErrorCode::Corruption, state_file, "names no checkpoint");
  }
  return state_file.parent_path() / name;
}

bool is_shard(const Path& path) {
  return ::fnmatch(R"(*.data-?????-of-?????)", path.c_str(), 0) == 0;
}

bool has_index(const Path& prefix) {
  return std::filesystem::is_regular_file(with_suffix(prefix, kIndexSuffix));
}

}  // namespace

Match recognise_bundle(const Path& source) {
  if (std::filesystem::is_directory(source)) {
    const bool has_bundle = is_state_file(source / kStateFile) ||
                            has_index(source / kSavedModelPrefix) ||
                            !files_ending_in(kIndexSuffix, source).empty();
    return has_bundle ? Match::ByContent : Match::No;
  }
  if (!std::filesystem::is_regular_file(source)) {
    return has_index(source) ? Match::ByContent : Match::No;
  }
  // A shard's bytes may look like anything, so its index speaks for it.
  if (ends_as_table(Blob::of_file(source)) || is_state_file(source) ||
      (is_shard(source) && has_index(prefix_of(source)))) {
    return Match::ByContent;
  }
  return extension_of(source) == kIndexSuffix || is_shard(source) ||
                 source.filename() == kSavedModelFile
             ? Match::ByName
             : Match::No;
}

Path prefix_of(const Path& source) {
  if (source.filename() == kSavedModelFile || has_index(source / kSavedModelPrefix)) {
    return (std::filesystem::is_directory(source) ? source : source.parent_path()) /
           kSavedModelPrefix;
  }
  if (std::filesystem::is_directory(source)) {
    return is_state_file(source / kStateFile)
               ? latest_in(source / kStateFile)
               : single_match(files_ending_in(kIndexSuffix, source), source).replace_extension();
  }
  if (is_state_file(source)) {
    return latest_in(source);
  }
  return extension_of(source) == kIndexSuffix || is_shard(source) ? Path(source).replace_extension()
                                                                  : source;
}

}  // namespace ckptdb::formats::tensorflow
