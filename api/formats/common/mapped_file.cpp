#include "common/mapped_file.hpp"

#include <sys/mman.h>

#include <cerrno>

#include "common/stream_file.hpp"

namespace ckptdb::formats {

MappedFile::MappedFile(const Path& path) {
  const std::uint64_t size = size_of_file(path);
  const StreamFile file = StreamFile::open(path);
  void* const memory = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (memory == MAP_FAILED) {
    throw Error("map", path, errno);
  }
  bytes_ = {static_cast<std::uint8_t*>(memory), size};
}

MappedFile::~MappedFile() { ::munmap(bytes_.data(), bytes_.size()); }

}  // namespace ckptdb::formats
