#pragma once

// Reads the entries of a zip file as blobs. An entry that is not compressed is a plain range of the
// file, so any number of threads read it at once and no descriptor stays open. The file may itself
// be part of another. Errors are Corruption or Unsupported.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/blob.hpp"

namespace ckptdb::formats {

class ZipReader {
 public:
  /// Whether a file that starts with these bytes is a zip file.
  [[nodiscard]] static bool starts(std::string_view start);

  /// Reads the directory. `options` must outlive this object, but not its blobs.
  ZipReader(Blob file, const ReadOptions& options);

  /// Of its files, in order. Folders, and the files that macOS adds, are left out.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] bool has(const std::string& name) const { return entries_.contains(name); }

  /// Reads the whole entry once, to check its CRC.
  [[nodiscard]] std::optional<Blob> find(const std::string& name) const;
  /// An entry that the file has, without that check.
  [[nodiscard]] Blob unchecked(const std::string& name) const;

 private:
  struct Entry {
    std::uint16_t flags = 0;
    std::uint16_t method = 0;
    std::uint32_t crc = 0;
    std::uint64_t stored_size = 0;
    std::uint64_t size = 0;
    std::uint64_t header_offset = 0;
  };

  void read_entry(Cursor& directory);
  [[nodiscard]] Blob stored_bytes(const Entry& entry) const;

  Blob file_;
  const ReadOptions& options_;
  std::vector<std::string> names_;
  std::map<std::string, Entry> entries_;
  std::uint64_t stored_bytes_ = 0;
  std::uint64_t expanded_bytes_ = 0;
};

}  // namespace ckptdb::formats
