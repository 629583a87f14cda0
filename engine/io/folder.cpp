#include "io/folder.hpp"

#include <algorithm>
#include <cstdio>
#include <system_error>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "io/file_system.hpp"

namespace ckptdb::engine {
namespace {

int rename_with(const Path& from, const Path& to, unsigned flags) {
  return uninterrupted([&] { return file_system().rename(from.c_str(), to.c_str(), flags); });
}

}  // namespace

std::optional<std::uint64_t> size_if_present(const Path& path) {
  const auto status = status_if_present(path);
  return status ? std::optional(static_cast<std::uint64_t>(status->st_size)) : std::nullopt;
}

std::vector<std::string> list_folder(const Path& folder) {
  std::vector<std::string> names;
  if (!status_if_present(folder)) {
    return names;
  }
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw Error("list", folder, error.value());
  }
  return names;
}

File open_listed_file(const Path& path) {
  auto file = File::try_open(path, File::Access::Read);
  if (!file) {
    throw Error(ErrorCode::Corruption, quote(path.native()) + " is missing");
  }
  return std::move(*file);
}

File create_file(const Path& path, const Permissions& permissions) {
  File file = File::open(path, File::Access::Create);
  permissions.give_to(file);
  return file;
}

bool make_folder(const Path& folder, const Permissions& permissions) {
  if (size_if_present(folder)) {
    return false;
  }
  if (uninterrupted([&] { return file_system().make_folder(folder.c_str()); }) != 0) {
    if (errno != EEXIST) {
      throw Error("create", folder, errno);
    }
  } else if (const auto made = File::try_open(folder, File::Access::Read)) {
    permissions.give_to(*made);
  }
  return true;
}

void make_folders(const Path& folder, const Permissions& permissions) {
  if (!size_if_present(folder)) {
    make_folders(folder.parent_path(), permissions);
    make_folder(folder, permissions);
    sync_folder(folder.parent_path());
  }
}

void sync_folder(const Path& folder) {
  const File opened = File::open(folder, File::Access::Read);
  // EINVAL: the file system, such as SMB, cannot sync folders, and commits each name as it goes.
  if (uninterrupted([&] { return file_system().sync_folder(opened.descriptor()); }) != 0 &&
      errno != EINVAL) {
    throw Error("sync", folder, errno);
  }
}

void write_file(const Path& path, std::initializer_list<std::span<const std::byte>> parts,
                const Permissions& permissions) {
  remove_file(path);
  const File file = create_file(path, permissions);
  std::uint64_t offset = 0;
  for (const auto part : parts) {
    file.write(offset, part);
    offset += part.size();
  }
  file.sync();
}

void write_checked_file(const Path& path, std::initializer_list<std::span<const std::byte>> parts,
                        const Permissions& permissions) {
  write_file(path, parts, permissions);
  const File file = File::open(path, File::Access::Read);
  std::uint64_t offset = 0;
  for (auto rest : parts) {
    while (!rest.empty()) {
      const auto piece = rest.first(std::min(rest.size(), kMiB));
      if (!std::ranges::equal(file.read_bytes(offset, piece.size()), piece)) {
        fail(ErrorCode::Corruption, "{} does not read back as it was written",
             quote(path.native()));
      }
      offset += piece.size();
      rest = rest.subspan(piece.size());
    }
  }
}

void rename_over(const Path& from, const Path& to) {
  if (rename_with(from, to, 0) != 0) {
    throw Error("rename a file to", to, errno);
  }
}

void rename_without_replacing(const Path& from, const Path& to) {
  if (rename_with(from, to, RENAME_NOREPLACE) == 0) {
    return;
  }
  if (errno != EINVAL && errno != ENOSYS) {
    throw Error("rename a file to", to, errno);
  }
  // NFS lacks the flag. Callers hold the exclusive lock, so looking first is as good.
  if (size_if_present(to)) {
    throw Error("rename a file to", to, EEXIST);
  }
  rename_over(from, to);
}

bool try_exchange(const Path& first, const Path& second) {
  if (rename_with(first, second, RENAME_EXCHANGE) == 0) {
    return true;
  }
  if (errno != EINVAL && errno != ENOSYS && errno != EOPNOTSUPP) {
    throw Error("replace", second, errno);
  }
  return false;
}

void link_or_copy(const File& file, const Path& to, const Permissions& permissions) {
  const Path from = file.still_has_its_name() ? file.path() : file.present_path();
  if (uninterrupted([&] { return file_system().link(from.c_str(), to.c_str()); }) == 0) {
    return;
  }
  // File systems refuse links with many errors. The copy reports any error that stops it too.
  if (errno == ENOENT) {
    throw Error("link", file.path(), errno);
  }
  constexpr std::uint64_t kPieceBytes = 4 * kMiB;
  const File copy = create_file(to, permissions);
  for (std::uint64_t offset = 0, size = file.size(); offset < size; offset += kPieceBytes) {
    copy.write(offset, file.read_bytes(offset, std::min(kPieceBytes, size - offset)));
  }
  copy.sync();
}

void remove_file(const Path& path) {
  if (!try_remove_file(path)) {
    throw Error("remove", path, errno);
  }
}

bool try_remove_file(const Path& path) noexcept {
  return uninterrupted([&] { return file_system().unlink(path.c_str()); }) == 0 || errno == ENOENT;
}

}  // namespace ckptdb::engine
