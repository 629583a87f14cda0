#include "common/stream_file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "ckptdb/internal/parse_number.hpp"

namespace ckptdb::formats {
namespace {

constexpr int kWaitMilliseconds = 50;

/// As open(2), which would wait for a FIFO's reader with no way to stop.
int open_once_read(const Path& path, const std::function<void()>& while_waiting) {
  const bool is_fifo = std::filesystem::is_fifo(path);
  while (true) {
    const int descriptor = ::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor >= 0 || errno != ENXIO || !is_fifo) {
      return descriptor;
    }
    ::poll(nullptr, 0, kWaitMilliseconds);
    while_waiting();
  }
}

}  // namespace

StreamFile::StreamFile(std::FILE* stream, const Path& path) : stream_(stream) {
  if (!stream_) {
    throw Error("open", path, errno);
  }
  path_ = path;
}

StreamFile StreamFile::open_stream(const Path& path, std::function<void()> while_waiting) {
  const auto named = descriptor_named(path);
  const int descriptor =
      named ? ::fcntl(*named, F_DUPFD_CLOEXEC, 0) : open_once_read(path, while_waiting);
  std::FILE* stream = descriptor >= 0 ? ::fdopen(descriptor, "wb") : nullptr;
  if (descriptor >= 0 && stream == nullptr) {
    const int cause = errno;
    ::close(descriptor);
    errno = cause;
  }
  StreamFile file(stream, path);
  file.while_waiting_ = std::move(while_waiting);
  return file;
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
  if (while_waiting_) {
    write_to_reader(bytes);
    return;
  }
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), stream_.get()) != bytes.size()) {
    throw Error("write", path_, errno);
  }
  // Starts write-back behind large writes, so that the disk works while the next piece is read.
  if (bytes.size() >= (1U << 20U)) {
    ::sync_file_range(descriptor(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }
}

/// Unbuffered, since stdio goes on waiting after a signal has cut a write short.
void StreamFile::write_to_reader(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    if (pollfd watched{descriptor(), POLLOUT, 0}; ::poll(&watched, 1, kWaitMilliseconds) > 0) {
      const ssize_t written = ::write(descriptor(), bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR && errno != EAGAIN) {
        throw Error("write", path_, errno);
      }
      bytes = bytes.subspan(written > 0 ? static_cast<std::size_t>(written) : 0);
    }
    if (!bytes.empty()) {
      while_waiting_();
    }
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
  const bool is_in_the_table =
      path.parent_path() == "/dev/fd" || path.parent_path() == "/proc/self/fd";
  return is_in_the_table ? parse_number<int>(path.filename().native()) : std::nullopt;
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
