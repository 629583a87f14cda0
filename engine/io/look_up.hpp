#pragma once

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <optional>

#include "io/retry.hpp"

// An NFS client remembers a name that it has looked up and missed, for up to a minute, though
// another machine may have created it since. Opening the folder makes the client ask the server
// again. So no name counts as missing here until its folder has been opened.
namespace ckptdb::engine {

/// Opens and closes the folder that would have `path`, if it can.
void refresh_folder_of(const std::filesystem::path& path);

/// Makes a system call that looks up `path`, and makes it again if it misses.
template <typename Call>
int look_up(const std::filesystem::path& path, const Call& call) {
  const int result = uninterrupted(call);
  if (result >= 0 || errno != ENOENT) {
    return result;
  }
  refresh_folder_of(path);
  return uninterrupted(call);
}

/// Nothing if it is missing. Other failures are Storage errors.
[[nodiscard]] std::optional<struct stat> status_if_present(const std::filesystem::path& path);

}  // namespace ckptdb::engine
