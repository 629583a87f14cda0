#include "io/permissions.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "io/file_system.hpp"

namespace ckptdb::engine {

std::optional<Permissions> Permissions::like(const Path& file) {
  const auto status = status_if_present(file);
  if (!status) {
    return std::nullopt;
  }
  Permissions same;
  same.kept_ = 0;
  same.added_ = (status->st_mode & 0666U) | S_IRUSR | S_IWUSR;
  same.owner_ = status->st_uid;
  same.group_ = status->st_gid;
  return same;
}

Permissions Permissions::shared_by(const Path& folder) {
  Permissions shared;
  // In a sticky folder, such as /tmp, each user's files are their own.
  if (const auto status = status_if_present(folder); status && (status->st_mode & S_ISVTX) == 0) {
    const mode_t writers = status->st_mode & 0222U;
    shared.added_ = writers | writers << 1U;
    shared.owner_ = status->st_uid;
    shared.group_ = status->st_gid;
  }
  return shared;
}

void Permissions::give_to(const File& file) const {
  struct stat status {};
  if (::fstat(file.descriptor(), &status) != 0) {
    return;
  }
  const mode_t searchers = S_ISDIR(status.st_mode) ? (added_ & 0444U) >> 2U : 0;
  const mode_t mode = (status.st_mode & (kept_ | S_ISGID)) | added_ | searchers;
  const uid_t owner = ::geteuid() == 0 && owner_ != status.st_uid ? owner_ : kSameOwner;
  const gid_t group = group_ != status.st_gid ? group_ : kSameGroup;
  if (mode != (status.st_mode & 07777U)) {
    ::fchmod(file.descriptor(), mode);
  }
  if (owner != kSameOwner || group != kSameGroup) {
    [[maybe_unused]] const int refused = ::fchown(file.descriptor(), owner, group);
  }
}

}  // namespace ckptdb::engine
