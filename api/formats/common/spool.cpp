#include "common/spool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "ckptdb/error.hpp"

namespace ckptdb::formats {
namespace {

/// A read this near the start is cheaper to produce again than to keep.
constexpr std::uint64_t kNearTheStart = 64U << 10U;
/// More than all the threads of a save read at once, so a copy that is still needed stays.
constexpr std::uint64_t kLongestIdle = 256U << 20U;

void produce_into(const Spool::Producer& produce, std::uint64_t offset, std::span<std::byte> out) {
  produce(offset + out.size(), [&](std::span<const std::byte> piece) {
    const std::uint64_t passed = std::min<std::uint64_t>(offset, piece.size());
    offset -= passed;
    std::ranges::copy(piece.subspan(passed), out.begin());
    out = out.subspan(piece.size() - passed);
  });
}

}  // namespace

class Spool::File {
 public:
  explicit File(Path folder) : folder_(std::move(folder)) {
    while (!std::filesystem::is_directory(folder_) && folder_.has_relative_path()) {
      folder_ = folder_.parent_path();
    }
    std::string name = folder_ / ".ckptdb-import-XXXXXX";
    if (descriptor_ = ::mkostemp(name.data(), O_CLOEXEC); descriptor_ < 0) {
      fail(errno);
    }
    ::unlink(name.c_str());
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { ::close(descriptor_); }

  void write(std::uint64_t offset, std::span<const std::byte> bytes) const {
    transfer(::pwrite, offset, bytes);
  }
  void read(std::uint64_t offset, std::span<std::byte> out) const {
    transfer(::pread, offset, out);
  }

  /// A file system that cannot do this keeps the room until the import ends.
  void give_back(std::uint64_t offset, std::uint64_t size) const noexcept {
    (void)::fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      static_cast<off_t>(offset), static_cast<off_t>(size));
  }

 private:
  template <typename Call, typename Byte>
  void transfer(Call call, std::uint64_t offset, std::span<Byte> bytes) const {
    while (!bytes.empty()) {
      const ssize_t count =
          call(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (count > 0) {
        offset += static_cast<std::uint64_t>(count);
        bytes = bytes.subspan(static_cast<std::size_t>(count));
      } else if (count == 0 || errno != EINTR) {
        fail(count == 0 ? EIO : errno);
      }
    }
  }

  [[noreturn]] void fail(int cause) const {
    throw Error("keep decompressed data in", folder_, cause);
  }

  Path folder_;
  int descriptor_;
};

/// One stream's bytes in the file.
class Spool::Copy {
 public:
  Copy(std::shared_ptr<File> file, std::uint64_t start, std::uint64_t size)
      : file_(std::move(file)), start_(start), size_(size) {}
  Copy(const Copy&) = delete;
  Copy& operator=(const Copy&) = delete;
  ~Copy() { file_->give_back(start_, size_); }

  void read(const Producer& produce, std::uint64_t offset, std::span<std::byte> out) {
    if (const std::scoped_lock lock(filling_); !is_filled_) {
      std::uint64_t end = start_;
      produce(size_, [&](std::span<const std::byte> piece) {
        file_->write(end, piece);
        end += piece.size();
      });
      is_filled_ = true;
    }
    file_->read(start_ + offset, out);
  }

  /// Its place among the spool's uses, until it is dropped. The spool's mutex guards this.
  std::optional<std::list<Use>::iterator> use;

 private:
  std::shared_ptr<File> file_;
  std::uint64_t start_;
  std::uint64_t size_;
  std::mutex filling_;
  bool is_filled_ = false;
};

struct Spool::Stream {
  std::uint64_t size;
  Producer produce;
  std::weak_ptr<Copy> copy{};
};

ByteSource Spool::source_of(std::uint64_t size, Producer produce) {
  const auto stream = std::make_shared<Stream>(Stream{size, std::move(produce)});
  return [spool = shared_from_this(), stream](std::uint64_t offset, std::span<std::byte> out) {
    if (offset <= kNearTheStart) {
      produce_into(stream->produce, offset, out);
    } else {
      spool->copy_for(*stream, out.size())->read(stream->produce, offset, out);
    }
  };
}

std::shared_ptr<Spool::Copy> Spool::copy_for(Stream& stream, std::uint64_t bytes_wanted) {
  const std::scoped_lock lock(mutex_);
  if (!file_) {
    file_ =
        std::make_shared<File>(folder_.empty() ? std::filesystem::temp_directory_path() : folder_);
  }
  std::shared_ptr<Copy> copy = stream.copy.lock();
  if (!copy) {
    stream.copy = copy = std::make_shared<Copy>(file_, end_, stream.size);
    end_ += stream.size;
  } else if (copy->use) {
    uses_.erase(*copy->use);
  }
  copy->use = uses_.insert(uses_.end(), {copy, bytes_read_ += bytes_wanted});
  for (; bytes_read_ - uses_.front().bytes_read_then > kLongestIdle; uses_.pop_front()) {
    uses_.front().copy->use.reset();
  }
  return copy;
}

}  // namespace ckptdb::formats
