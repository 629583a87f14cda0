#include "common/staging.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace ckptdb::formats {
namespace {

namespace fs = std::filesystem;

Path make_hidden_folder(const Path& parent) {
  fs::create_directories(parent);
  std::string name = parent / ".ckptdb-export-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw Error("write in", parent, errno);
  }
  return name;
}

}  // namespace

Staging::Staging(const Path& folder, Target target)
    : folder_(folder), makes_folder_(target == Target::Folder && !fs::exists(folder)) {
  if (target == Target::Folder && !makes_folder_ &&
      !(fs::is_directory(folder) && fs::is_empty(folder))) {
    // What it holds may be hidden, as the remains of an export that was killed are.
    const Path found = fs::is_directory(folder) ? fs::directory_iterator(folder)->path() : folder;
    refuse(ErrorCode::Conflict, found, "exists; choose a new or empty folder");
  }
  // A folder that exists may be a mount point or someone's working folder, so it is not replaced.
  hidden_ = make_hidden_folder(makes_folder_ ? folder.parent_path() : folder);
  content_ = hidden_ / "content";  // Unlike its parent, it gets the usual permissions.
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(hidden_, ignored);
}

StreamFile Staging::create(const Path& name) {
  fs::create_directories((content_ / name).parent_path());
  if (std::ranges::find(entries_, *name.begin()) == entries_.end()) {
    entries_.push_back(*name.begin());
  }
  return StreamFile::create(content_ / name);
}

void Staging::publish() {
  for (const auto& entry : fs::recursive_directory_iterator(hidden_)) {
    if (entry.is_directory()) {
      StreamFile::open(entry).sync();
    }
  }
  if (makes_folder_) {
    fs::rename(content_, folder_);
  } else {
    for (const Path& entry : entries_) {
      fs::rename(content_ / entry, folder_ / entry);
    }
  }
  StreamFile::open(hidden_.parent_path()).sync();
}

}  // namespace ckptdb::formats
