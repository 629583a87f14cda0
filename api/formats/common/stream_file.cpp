#include "common/stream_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <system_error>

namespace ckptdb::formats {

StreamFile::StreamFile(std::FILE* stream, const Path& path) : stream_(stream) {
  if (!stream_) {
    throw Error("open", path, errno);
  }
  path_ = path;
}

StreamFile StreamFile::open_stream(const Path& path) {
  const auto named = descriptor_named(path);
  const int descriptor =
      named ? ::fcntl(*named, F_DUPFD_CLOEXEC, 0) : ::open(path.c_str(), O_WRONLY | O_CLOEXEC);
  std::FILE* stream = descriptor >= 0 ? ::fdopen(descriptor, "wb") : nullptr;
  if (descriptor >= 0 && stream == nullptr) {
    const int cause = errno;
    ::close(descriptor);
    errno = cause;
  }
  return {stream, path};
}

void StreamFile::seek(std::uint64_t offset) {
  if (::fseeko(stream_.get(), static_cast<off_t>(offset), SEEK_SET) != 0) {
    throw Error("read", path_, errno);
  }
}

void StreamFile::read(std::span<std::byte> out) {
  if (out.empty() || std::fread(out.data(), 1, out.size(), stream_.get()) == out.size()) {
    return;
  }
  if (std::ferror(stream_.get()) != 0) {
    throw Error("read", path_, errno);
  }
  refuse(ErrorCode::Corruption, path_, "is truncated");
}

std::string StreamFile::read_text(std::uint64_t size) {
  std::string text(size, '\0');
  read(std::as_writable_bytes(std::span(text)));
  return text;
}

void StreamFile::write(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), stream_.get()) != bytes.size()) {
    throw Error("write", path_, errno);
  }
  // Starts write-back behind large writes, so that the disk works while the next piece is read.
  if (bytes.size() >= (1U << 20U)) {
    ::sync_file_range(descriptor(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }
}

void StreamFile::sync() {
  if (std::fflush(stream_.get()) != 0 || (::fsync(descriptor()) != 0 && errno != EINVAL)) {
    throw Error("write", path_, errno);
  }
}

std::optional<int> descriptor_named(const Path& path) {
  if (path == "/dev/stdout" || path == "/dev/stderr") {
    return path == "/dev/stdout" ? STDOUT_FILENO : STDERR_FILENO;
  }
  const std::string name = path.filename();
  int number = 0;
  const bool is_number =
      std::from_chars(name.data(), name.data() + name.size(), number).ec == std::errc();
  const bool is_in_the_table =
      path.parent_path() == "/dev/fd" || path.parent_path() == "/proc/self/fd";
  return is_number && is_in_the_table ? std::optional(number) : std::nullopt;
}

std::uint64_t size_of_file(const Path& path) {
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path, error);
  if (error) {
    throw Error("read", path, error.value());
  }
  return size;
}

ByteSource bytes_in_file(const Path& path, std::uint64_t start) {
  return [name = path.native(), start](std::uint64_t offset, std::span<std::byte> out) {
    StreamFile file = StreamFile::open(name);
    file.seek(start + offset);
    file.read(out);
  };
}

}  // namespace ckptdb::formats
