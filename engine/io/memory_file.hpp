#pragma once

// An anonymous file in memory, which is what LMDB is given in place of the index.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace ckptdb::engine {

/// A file with no name, for a library that works only on files. Ranges that have not been written
/// take no memory. Failures are Storage errors.
class MemoryFile {
 public:
  MemoryFile();
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile();

  /// A path by which this process can open the file.
  [[nodiscard]] std::string path() const;

  void resize(std::uint64_t size) const;
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;

 private:
  int descriptor_;
};

}  // namespace ckptdb::engine
