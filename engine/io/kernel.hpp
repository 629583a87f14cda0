#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/types.h>

#include <cstddef>

namespace ckptdb::engine {

/// The seam between the engine and the file system: every call that looks up, reads, changes, syncs
/// or locks a file of the store. Each is one system call, and returns -1 with errno set, so a test
/// that overrides it can fail a call, cut it short, or forget what was not synced.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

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
};

[[nodiscard]] Kernel& kernel();

/// Puts `replacement` in place for the whole process. No other thread may be in the engine when
/// this is created or destroyed.
class ScopedKernel {
 public:
  explicit ScopedKernel(Kernel& replacement);
  ScopedKernel(const ScopedKernel&) = delete;
  ScopedKernel& operator=(const ScopedKernel&) = delete;
  ~ScopedKernel();

 private:
  Kernel* previous_;
};

}  // namespace ckptdb::engine
