#pragma once

#include <cstdint>
#include <span>

#include "common/converter.hpp"

namespace ckptdb::formats {

/// A file as read-only memory, for a parser that jumps about in a small part of it.
class MappedFile {
 public:
  /// It must not be empty.
  explicit MappedFile(const Path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::span<const std::uint8_t> bytes() const { return bytes_; }

 private:
  std::span<std::uint8_t> bytes_;
};

}  // namespace ckptdb::formats
