#include "common/folder_listing.hpp"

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
    if (name.ends_with(suffix) && !name.starts_with('.')) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

bool is_plain_file_name(const std::string& name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string::npos;
}

Path single_match(const std::vector<Path>& found, const Path& folder) {
  if (found.empty()) {
    refuse(ErrorCode::NotFound, folder, "holds no checkpoint of that format");
  }
  if (found.size() > 1) {
    refuse(ErrorCode::InvalidArgument, folder, "holds several checkpoints; name one, such as {}",
           quote(found.back().filename().native()));
  }
  return found[0];
}

}  // namespace ckptdb::formats
