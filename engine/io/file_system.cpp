#include "io/file_system.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

#include "ckptdb/error.hpp"

namespace ckptdb::engine {
namespace {

FileSystem*& current() {
  // Never destroyed: files may be closed by other objects' destructors at exit.
  static auto* installed = new FileSystem();
  return installed;
}

}  // namespace

int FileSystem::open(const char* path, int flags) { return ::open(path, flags | O_CLOEXEC, 0666); }

int FileSystem::close(int descriptor) { return ::close(descriptor); }

int FileSystem::examine(const char* path, struct stat& status) { return ::stat(path, &status); }

ssize_t FileSystem::read(int descriptor, void* data, std::size_t size, off_t offset) {
  return ::pread(descriptor, data, size, offset);
}

ssize_t FileSystem::write(int descriptor, const void* data, std::size_t size, off_t offset) {
  return ::pwrite(descriptor, data, size, offset);
}

int FileSystem::sync_file(int descriptor) { return ::fdatasync(descriptor); }

int FileSystem::sync_folder(int descriptor) { return ::fsync(descriptor); }

int FileSystem::rename(const char* from, const char* to, unsigned flags) {
  return ::renameat2(AT_FDCWD, from, AT_FDCWD, to, flags);
}

int FileSystem::link(const char* from, const char* to) {
  return ::linkat(AT_FDCWD, from, AT_FDCWD, to, AT_SYMLINK_FOLLOW);
}

int FileSystem::unlink(const char* path) { return ::unlink(path); }

int FileSystem::make_folder(const char* path) { return ::mkdir(path, 0777); }

int FileSystem::lock(int descriptor, int command, struct flock& range) {
  return ::fcntl(descriptor, command, &range);
}

int FileSystem::control(int descriptor, unsigned long request, void* argument) {
  return ::ioctl(descriptor, request, argument);
}

FileSystem& file_system() { return *current(); }

ScopedFileSystem::ScopedFileSystem(FileSystem& replacement)
    : previous_(std::exchange(current(), &replacement)) {}

ScopedFileSystem::~ScopedFileSystem() { current() = previous_; }

void refresh_folder_of(const std::filesystem::path& path) {
  const std::filesystem::path folder = path.parent_path();
  if (!path.has_relative_path() || folder.empty()) {
    return;
  }
  const int descriptor =
      look_up(folder, [&] { return file_system().open(folder.c_str(), O_RDONLY | O_DIRECTORY); });
  if (descriptor >= 0) {
    file_system().close(descriptor);
  }
}

std::optional<struct stat> status_if_present(const std::filesystem::path& path) {
  struct stat status {};
  if (look_up(path, [&] { return file_system().examine(path.c_str(), status); }) == 0) {
    return status;
  }
  if (errno != ENOENT) {
    throw Error("examine", path, errno);
  }
  return std::nullopt;
}

}  // namespace ckptdb::engine
