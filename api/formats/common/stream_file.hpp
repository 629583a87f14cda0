#pragma once

// The converters' access to files outside any store, which they read or write in sequence. A failed
// system call throws a Storage error that names the file.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "common/converter.hpp"

namespace ckptdb::formats {

class StreamFile {
 public:
  [[nodiscard]] static StreamFile open(const Path& path) { return {path, "rbe"}; }
  [[nodiscard]] static StreamFile create(const Path& path) { return {path, "wbxe"}; }
  /// For writing to what is there already. One of the process's descriptors is written to where it
  /// stands, as a shell's `>>` expects. `while_waiting` is called while no reader takes the bytes,
  /// and may throw.
  [[nodiscard]] static StreamFile open_stream(const Path& path,
                                              std::function<void()> while_waiting);

  [[nodiscard]] int descriptor() const { return ::fileno(stream_.get()); }
  void seek(std::uint64_t offset);
  /// Throws Corruption if the file ends first.
  void read(std::span<std::byte> out);
  [[nodiscard]] std::string read_text(std::uint64_t size);

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  /// Makes what was written durable. It works on a folder too.
  void sync();

 private:
  struct Close {
    void operator()(std::FILE* stream) const noexcept { (void)std::fclose(stream); }
  };

  StreamFile(const Path& path, const char* mode)
      : StreamFile(std::fopen(path.c_str(), mode), path) {}
  /// `stream` is null if it could not be opened.
  StreamFile(std::FILE* stream, const Path& path);

  void write_to_reader(std::span<const std::byte> bytes) const;

  Path path_;
  std::function<void()> while_waiting_;  ///< Only for a stream.
  std::unique_ptr<std::FILE, Close> stream_;
};

/// The descriptor that a name such as /dev/stdout or /dev/fd/63 stands for.
[[nodiscard]] std::optional<int> descriptor_named(const Path& path);

/// The size of a regular file, through any symlink.
[[nodiscard]] std::uint64_t size_of_file(const Path& path);

/// The bytes of a file from `start` on. It holds no descriptor, so there can be any number.
[[nodiscard]] ByteSource bytes_in_file(const Path& path, std::uint64_t start);

}  // namespace ckptdb::formats
