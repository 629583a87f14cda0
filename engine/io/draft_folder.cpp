#include "io/draft_folder.hpp"

#include <fmt/format.h>

#include <cerrno>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "ckptdb/error.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {
namespace {

constexpr std::string_view kHolderPrefix = ".ckptdb-draft-";
constexpr std::string_view kLockName = "lock";
constexpr std::string_view kDraftName = "draft";
constexpr std::string_view kReplacedName = "replaced";

/// The lock file goes last, so that an interrupted removal is found again.
void remove_holder(const Path& holder) {
  std::error_code ignored;
  for (const std::string_view name : {kDraftName, kReplacedName, kLockName}) {
    std::filesystem::remove_all(holder / name, ignored);
  }
  std::filesystem::remove(holder, ignored);
}

void remove_if_abandoned(const Path& holder) {
  try {
    const auto lock = UninheritedFile::try_open(holder / kLockName, File::Access::Update);
    if (!lock) {
      std::error_code ignored;
      std::filesystem::remove(holder, ignored);  // Succeeds only if the folder is empty.
    } else if ((*lock)->try_lock(0, LockMode::Exclusive)) {
      remove_holder(holder);
    }
  } catch (const Error&) {
    return;  // The draft may be another user's, and is no obstacle.
  }
}

/// Nothing if another process has taken the new holder for abandoned, before its lock was held.
std::optional<UninheritedFile> try_create_lock(const Path& holder) {
  try {
    auto lock = UninheritedFile::try_open(holder / kLockName, File::Access::Create);
    if (lock && (*lock)->try_lock(0, LockMode::Exclusive) && (*lock)->still_has_its_name()) {
      return lock;
    }
  } catch (const Error& error) {
    if (error.system_error() != ENOENT) {
      throw;
    }
  }
  return std::nullopt;
}

}  // namespace

DraftFolder::DraftFolder(Path destination, const Permissions& permissions)
    : destination_(std::move(destination)), lock_(create(permissions)) {
  make_folder(path(), permissions);
}

DraftFolder::~DraftFolder() {
  if (lock_.is_open()) {
    remove_holder(holder_);
    // NFS keeps a name for a file that is still open.
    { const UninheritedFile closed = std::move(lock_); }
    remove_holder(holder_);
  }
}

Path DraftFolder::path() const { return holder_ / kDraftName; }

UninheritedFile DraftFolder::create(const Permissions& permissions) {
  const Path parent = destination_.parent_path();
  std::error_code ignored;
  for (const std::string& name : list_folder(parent)) {
    if (name.starts_with(kHolderPrefix) && !std::filesystem::is_symlink(parent / name, ignored)) {
      remove_if_abandoned(parent / name);
    }
  }
  while (true) {
    holder_ = parent / fmt::format("{}{:016x}", kHolderPrefix, random_number());
    make_folder(holder_, permissions);
    if (auto lock = try_create_lock(holder_)) {
      permissions.give_to(**lock);
      return std::move(*lock);
    }
  }
}

void DraftFolder::publish() const {
  std::error_code ignored;
  if (!std::filesystem::exists(std::filesystem::symlink_status(destination_, ignored))) {
    rename_over(path(), destination_);
  } else if (!try_exchange(path(), destination_)) {
    rename_over(destination_, holder_ / kReplacedName);
    rename_over(path(), destination_);
  }
  sync_folder(destination_.parent_path());
}

}  // namespace ckptdb::engine
