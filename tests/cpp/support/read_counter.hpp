#pragma once

#include <atomic>
#include <cstdint>

#include "io/file_system.hpp"

namespace ckptdb::test {

/// Counts the bytes that the engine reads, for as long as it lives.
class ReadCounter : public engine::FileSystem {
 public:
  ssize_t read(int descriptor, void* data, std::size_t size, off_t offset) override {
    const ssize_t count = FileSystem::read(descriptor, data, size, offset);
    bytes_ += static_cast<std::uint64_t>(count);
    return count;
  }

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  std::atomic<std::uint64_t> bytes_ = 0;
  engine::ScopedFileSystem installed_{*this};
};

}  // namespace ckptdb::test
