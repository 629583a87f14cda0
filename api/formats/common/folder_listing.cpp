#include "common/folder_listing.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace ckptdb::formats {

std::vector<Path> files_ending_in(std::string_view suffix, const Path& folder) {
  std::vector<Path> files;
  if (!std::filesystem::is_directory(folder)) {
    return files;
  }
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    // macOS leaves a "._name" beside each file that it copies to a foreign disk.
    if (has_suffix(name, suffix) && !name.starts_with('.')) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

bool is_store(const Path& folder) {
  return std::filesystem::exists(folder / "catalog") &&
         std::filesystem::exists(folder / "segments");
}

bool is_plain_file_name(const std::string& name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

bool stays_in_folder(const std::string& name) {
  const Path path(name);
  return !name.empty() && path.is_relative() && std::ranges::count(path, "..") == 0 &&
         name.find('\0') == std::string::npos;
}

std::string listed(const std::vector<Path>& files) {
  constexpr std::size_t kMostListed = 20;
  std::vector<std::string> names;
  for (std::size_t at = 0; at < std::min(files.size(), kMostListed); ++at) {
    names.push_back(quote(files[at].filename().native()));
  }
  const std::size_t rest = files.size() - names.size();
  return fmt::format("{}{}", fmt::join(names, ", "),
                     rest > 0 ? fmt::format(" and {} more", rest) : "");
}

Path single_match(const std::vector<Path>& found, const Path& folder) {
  if (found.empty()) {
    refuse(ErrorCode::NotFound, folder, "holds no checkpoint of that format");
  }
  if (found.size() > 1) {
    refuse(ErrorCode::InvalidArgument, folder, "holds several checkpoints; name one of {}",
           listed(found));
  }
  return found[0];
}

}  // namespace ckptdb::formats
