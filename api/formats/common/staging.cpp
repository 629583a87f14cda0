#include "common/staging.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace ckptdb::formats {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHiddenPrefix = ".ckptdb-export-";

/// Other tools' hidden files do not count. What another export has begun there does.
void refuse_unless_empty(const Path& folder) {
  const auto is_in_the_way = [](const fs::directory_entry& entry) {
    const std::string name = entry.path().filename();
    return !name.starts_with('.') || name.starts_with(kHiddenPrefix);
  };
  Path found = folder;
  if (fs::is_directory(folder)) {
    const auto entry = std::find_if(fs::directory_iterator(folder), {}, is_in_the_way);
    found = entry != fs::directory_iterator() ? entry->path() : Path();
  }
  if (!found.empty()) {
    refuse(ErrorCode::Conflict, found, "exists; choose a new or empty folder");
  }
}

Path make_hidden_folder(const Path& parent) {
  fs::create_directories(parent);
  std::string name = parent / (std::string(kHiddenPrefix) + "XXXXXX");
  if (::mkdtemp(name.data()) == nullptr) {
    throw Error("write in", parent, errno);
  }
  return name;
}

}  // namespace

bool is_stream(const Path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored) || descriptor_named(path).has_value();
}

Staging::Staging(const Path& destination, Target target)
    : folder_(target == Target::Folder ? destination : destination.parent_path()),
      is_whole_folder_(target == Target::Folder),
      makes_folder_(is_whole_folder_ && !fs::exists(folder_)) {
  if (is_stream(destination)) {
    if (target != Target::File) {
      refuse(ErrorCode::Unsupported, destination,
             "is a stream, and this export is a folder or several files");
    }
    return;
  }
  if (is_whole_folder_ && !makes_folder_) {
    refuse_unless_empty(folder_);
  }
  // A folder that exists may be a mount point or someone's working folder, so it is not replaced.
  hidden_ = make_hidden_folder(makes_folder_ ? folder_.parent_path() : folder_);
  content_ = hidden_ / "content";  // Unlike its parent, it gets the usual permissions.
}

Staging::~Staging() {
  std::error_code ignored;
  fs::remove_all(hidden_, ignored);
}

StreamFile Staging::create(const Path& name, ProgressMeter* meter) {
  if (hidden_.empty()) {
    return StreamFile::open_stream(folder_ / name, [meter] {
      if (meter != nullptr) {
        meter->add(0);
      }
    });
  }
  if (const Path first = folder_ / *name.begin();
      name.native().starts_with('.') && is_whole_folder_ && fs::exists(first)) {
    refuse(ErrorCode::Conflict, first, "exists; choose a new or empty folder");
  }
  fs::create_directories((content_ / name).parent_path());
  if (std::ranges::find(entries_, *name.begin()) == entries_.end()) {
    entries_.push_back(*name.begin());
  }
  return StreamFile::create(content_ / name);
}

void Staging::publish() {
  if (hidden_.empty()) {
    return;
  }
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
