#include "io/look_up.hpp"

#include "ckptdb/error.hpp"
#include "io/kernel.hpp"

namespace ckptdb::engine {

void refresh_folder_of(const std::filesystem::path& path) {
  const std::filesystem::path folder = path.parent_path();
  if (!path.has_relative_path() || folder.empty()) {
    return;
  }
  const int descriptor =
      look_up(folder, [&] { return kernel().open(folder.c_str(), O_RDONLY | O_DIRECTORY); });
  if (descriptor >= 0) {
    kernel().close(descriptor);
  }
}

std::optional<struct stat> status_if_present(const std::filesystem::path& path) {
  struct stat status {};
  if (look_up(path, [&] { return kernel().examine(path.c_str(), status); }) == 0) {
    return status;
  }
  if (errno != ENOENT) {
    throw Error("examine", path, errno);
  }
  return std::nullopt;
}

}  // namespace ckptdb::engine
