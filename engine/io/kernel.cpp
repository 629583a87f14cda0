#include "io/kernel.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

namespace ckptdb::engine {
namespace {

Kernel*& current() {
  // Never destroyed: files may be closed by other objects' destructors at exit.
  static auto* kernel = new Kernel();
  return kernel;
}

}  // namespace

int Kernel::open(const char* path, int flags) { return ::open(path, flags | O_CLOEXEC, 0666); }

int Kernel::close(int descriptor) { return ::close(descriptor); }

int Kernel::examine(const char* path, struct stat& status) { return ::stat(path, &status); }

ssize_t Kernel::read(int descriptor, void* data, std::size_t size, off_t offset) {
  return ::pread(descriptor, data, size, offset);
}

ssize_t Kernel::write(int descriptor, const void* data, std::size_t size, off_t offset) {
  return ::pwrite(descriptor, data, size, offset);
}

int Kernel::sync_file(int descriptor) { return ::fdatasync(descriptor); }

int Kernel::sync_folder(int descriptor) { return ::fsync(descriptor); }

int Kernel::rename(const char* from, const char* to, unsigned flags) {
  return ::renameat2(AT_FDCWD, from, AT_FDCWD, to, flags);
}

int Kernel::link(const char* from, const char* to) {
  return ::linkat(AT_FDCWD, from, AT_FDCWD, to, AT_SYMLINK_FOLLOW);
}

int Kernel::unlink(const char* path) { return ::unlink(path); }

int Kernel::make_folder(const char* path) { return ::mkdir(path, 0777); }

int Kernel::lock(int descriptor, int command, struct flock& range) {
  return ::fcntl(descriptor, command, &range);
}

Kernel& kernel() { return *current(); }

ScopedKernel::ScopedKernel(Kernel& replacement)
    : previous_(std::exchange(current(), &replacement)) {}

ScopedKernel::~ScopedKernel() { current() = previous_; }

}  // namespace ckptdb::engine
