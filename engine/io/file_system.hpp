#pragma once

// The system calls on a store's files, behind one class that tests replace to inject faults, and
// the retries that each call needs.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <optional>

namespace ckptdb::engine {

/// Every call that looks up, reads, changes, syncs or locks a file of the store. Each method is one
/// system call, and fails by returning -1 with errno set, so a test's override can fail a call, cut
/// it short, or forget what was not synced.
class FileSystem {
 public:
  FileSystem() = default;
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;
  virtual ~FileSystem() = default;

  virtual int open(const char* path, int flags);
  virtual int close(int descriptor);
  virtual int examine(const char* path, struct stat& status);
  virtual ssize_t read(int descriptor, void* data, std::size_t size, off_t offset);
  virtual ssize_t write(int descriptor, const void* data, std::size_t size, off_t offset);
  virtual int sync_file(int descriptor);
  virtual int sync_folder(int descriptor);
  virtual int rename(const char* from, const char* to, unsigned flags);
  virtual int link(const char* from, const char* to);
  virtual int unlink(const char* path);
  virtual int make_folder(const char* path);
  /// `command` is F_OFD_SETLK or F_OFD_GETLK.
  virtual int lock(int descriptor, int command, struct flock& range);
  virtual int control(int descriptor, unsigned long request, void* argument);
};

[[nodiscard]] FileSystem& file_system();

/// Puts `replacement` in place for the whole process. No other thread may be in the engine when
/// this object is created or destroyed.
class ScopedFileSystem {
 public:
  explicit ScopedFileSystem(FileSystem& replacement);
  ScopedFileSystem(const ScopedFileSystem&) = delete;
  ScopedFileSystem& operator=(const ScopedFileSystem&) = delete;
  ~ScopedFileSystem();

 private:
  FileSystem* previous_;
};

/// Makes a system call again for as long as a signal interrupts it.
template <typename Call>
auto uninterrupted(const Call& call) {
  auto result = call();
  while (result == -1 && errno == EINTR) {
    result = call();
  }
  return result;
}

// An NFS client remembers a name that it has looked up and missed, for up to a minute, though
// another machine may have created it since. Opening the folder makes the client ask the server
// again. So no name counts as missing here until its folder has been opened.

/// Opens and closes the folder that would hold `path`, ignoring any failure.
void refresh_folder_of(const std::filesystem::path& path);

/// Makes a system call that looks up `path`. On ENOENT, refreshes the folder and tries once more.
template <typename Call>
int look_up(const std::filesystem::path& path, const Call& call) {
  const int result = uninterrupted(call);
  if (result >= 0 || errno != ENOENT) {
    return result;
  }
  refresh_folder_of(path);
  return uninterrupted(call);
}

/// Nothing if the file is missing. Other failures are Storage errors.
[[nodiscard]] std::optional<struct stat> status_if_present(const std::filesystem::path& path);

}  // namespace ckptdb::engine
