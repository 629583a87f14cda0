#include "common/folder_files.hpp"

#include <algorithm>

#include "common/folder_listing.hpp"

namespace ckptdb::formats {

std::vector<FolderEntry> files_below(const Path& folder, const ReadOptions& options,
                                     const std::function<bool(const Path& name)>& is_entered) {
  namespace fs = std::filesystem;
  std::vector<FolderEntry> files;
  for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
    const Path& path = entry->path();
    const Path name = path.lexically_relative(folder);
    if (path.filename().native().starts_with('.') ||
        (entry->is_directory() && (is_store(path) || (is_entered && !is_entered(name))))) {
      entry.disable_recursion_pending();
    } else if (entry->is_symlink() && !entry->exists()) {
      refuse(ErrorCode::NotFound, path, "is a link to a file that is missing");
    } else if (entry->is_regular_file()) {
      files.push_back({name, entry->file_size()});
    } else if (!entry->is_directory() || entry->is_symlink()) {
      options.on_skip(
          path, entry->is_directory() ? "it is a link to a folder" : "it is not a regular file");
    }
  }
  std::ranges::sort(files, {}, &FolderEntry::name);
  return files;
}

std::optional<std::string> reason_not_to_attach(const Blob& file, std::uint64_t most_bytes) {
  if (file.start(kLfsStart.size()) == kLfsStart) {
    return fmt::format("it {}", kLfsPointer);
  }
  return file.size > most_bytes ? std::optional<std::string>(kTooLargeToAttach) : std::nullopt;
}

void attach_the_rest(const Path& folder, const std::function<bool(const Path& name)>& is_read,
                     Attachments& attachments, const ReadOptions& options) {
  for (const FolderEntry& file : files_below(folder, options, std::not_fn(is_read))) {
    if (!is_read(file.name)) {
      attach(folder, file, attachments, options);
    }
  }
}

void attach(const Path& folder, const FolderEntry& file, Attachments& attachments,
            const ReadOptions& options, std::uint64_t most_bytes) {
  const Blob content = Blob::of_file(folder / file.name);
  if (const auto reason = reason_not_to_attach(content, most_bytes)) {
    options.on_skip(folder / file.name, *reason);
  } else {
    attachments[file.name] = content.as_attachment();
  }
}

}  // namespace ckptdb::formats
