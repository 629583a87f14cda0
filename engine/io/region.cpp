#include "io/region.hpp"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <new>
#include <utility>

#include "ckptdb/error.hpp"
#include "core/arithmetic.hpp"

namespace ckptdb::engine {
namespace {

constexpr int kProtection = PROT_READ | PROT_WRITE;
// Without MAP_NORESERVE, a private mapping larger than memory is refused though never written.
constexpr int kPrivate = MAP_PRIVATE | MAP_NORESERVE;

std::byte* map_file(std::byte* address, const File& file, std::uint64_t offset,
                    std::uint64_t size) {
  file.check_holds(offset, size);
  void* mapped = ::mmap(address, size, kProtection, kPrivate | (address != nullptr ? MAP_FIXED : 0),
                        file.descriptor(), static_cast<off_t>(offset));
  if (mapped == MAP_FAILED) {
    throw Error("map", file.path(), errno);
  }
  return static_cast<std::byte*>(mapped);
}

std::byte* map_zeros(std::byte* address, std::uint64_t size) {
  const int flags = kPrivate | MAP_ANONYMOUS | (address != nullptr ? MAP_FIXED : 0);
  void* mapped = ::mmap(address, size, kProtection, flags, -1, 0);
  if (mapped == MAP_FAILED) {
    throw std::bad_alloc();
  }
  return static_cast<std::byte*>(mapped);
}

}  // namespace

std::uint64_t system_page_size() { return static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE)); }

void prefer_huge_pages(std::span<std::byte> memory) {
  constexpr std::uint64_t kHugePage = 2 * kMiB;
  void* start = memory.data();
  std::size_t size = memory.size();
  if (std::align(kHugePage, kHugePage, start, size) != nullptr) {
    ::madvise(start, round_down(size, kHugePage), MADV_HUGEPAGE);
  }
}

void avoid_huge_pages(std::span<std::byte> memory) {
  ::madvise(memory.data(), memory.size(), MADV_NOHUGEPAGE);
}

bool try_copy_if_mapped(const std::byte* from, std::span<std::byte> to) {
  const iovec local{to.data(), to.size()};
  const iovec remote{const_cast<std::byte*>(from), to.size()};
  return ::process_vm_readv(::getpid(), &local, 1, &remote, 1, 0) ==
         static_cast<ssize_t>(to.size());
}

bool try_page_in(std::span<const std::byte> memory) {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which older headers lack.
  const std::uint64_t lead = reinterpret_cast<std::uintptr_t>(memory.data()) % system_page_size();
  return ::madvise(const_cast<std::byte*>(memory.data()) - lead, lead + memory.size(),
                   kPopulateRead) == 0;
}

void hide_from_forks(std::span<std::byte> memory) {
  ::madvise(memory.data(), memory.size(), MADV_WIPEONFORK);
}

Region::Region(std::uint64_t size) : mapped_(map_zeros(nullptr, size), size) {}

Region::Region(const File& file, std::uint64_t offset, std::uint64_t size)
    : lead_(offset % system_page_size()) {
  mapped_ = {map_file(nullptr, file, offset - lead_, lead_ + size), lead_ + size};
}

Region::Region(Region&& other) noexcept
    : mapped_(std::exchange(other.mapped_, {})), lead_(std::exchange(other.lead_, 0)) {}

Region& Region::operator=(Region&& other) noexcept {
  std::swap(mapped_, other.mapped_);
  std::swap(lead_, other.lead_);
  return *this;
}

Region::~Region() {
  if (!mapped_.empty()) {
    ::munmap(mapped_.data(), mapped_.size());
  }
}

void Region::overlay(std::uint64_t position, const File& file, std::uint64_t offset,
                     std::uint64_t size) {
  map_file(bytes().subspan(position, size).data(), file, offset, size);
}

void Region::clear(std::uint64_t position, std::uint64_t size) {
  map_zeros(bytes().subspan(position, size).data(), size);
}

}  // namespace ckptdb::engine
