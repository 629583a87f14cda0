#include "io/memory_file.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "ckptdb/error.hpp"
#include "io/file_system.hpp"

namespace ckptdb::engine {
namespace {

[[noreturn]] void fail_in_memory(int cause) { throw Error("use", "a file in memory", cause); }

void check_moved(ssize_t count, std::size_t wanted) {
  if (std::cmp_not_equal(count, wanted)) {
    fail_in_memory(count < 0 ? errno : EIO);
  }
}

}  // namespace

MemoryFile::MemoryFile() : descriptor_(::memfd_create("ckptdb", MFD_CLOEXEC)) {
  if (descriptor_ < 0) {
    fail_in_memory(errno);
  }
}

MemoryFile::~MemoryFile() { ::close(descriptor_); }

std::string MemoryFile::path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

void MemoryFile::resize(std::uint64_t size) const {
  // Passing RLIMIT_FSIZE raises SIGXFSZ, which a process that only reads a store does not expect.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
    fail_in_memory(EFBIG);
  }
  if (uninterrupted([&] { return ::ftruncate(descriptor_, static_cast<off_t>(size)); }) != 0) {
    fail_in_memory(errno);
  }
}

void MemoryFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  check_moved(uninterrupted([&] {
                return ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
              }),
              out.size());
}

void MemoryFile::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  check_moved(uninterrupted([&] {
                return ::pwrite(descriptor_, bytes.data(), bytes.size(),
                                static_cast<off_t>(offset));
              }),
              bytes.size());
}

}  // namespace ckptdb::engine
