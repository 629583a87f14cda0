#pragma once

#include <cerrno>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "io/file_system.hpp"
#include "support/helpers.hpp"

namespace ckptdb::test {

enum class Call : std::uint8_t {
  Open,
  Create,
  Read,
  Write,
  SyncFile,
  SyncFolder,
  Rename,
  Link,
  Unlink,
  MakeFolder,
  Lock,
};

/// For as long as it lives, asks `decide` about each call before passing it on. The answer is 0, an
/// errno to fail with, or kCutShort.
class InterceptingFileSystem : public engine::FileSystem {
 public:
  static constexpr int kCutShort = -1;

  explicit InterceptingFileSystem(std::function<int(Call)> decide) : decide_(std::move(decide)) {}

  int open(const char* path, int flags) override {
    return refuses((flags & O_CREAT) != 0 ? Call::Create : Call::Open) ? -1
                                                                       : next_.open(path, flags);
  }
  int close(int descriptor) override { return next_.close(descriptor); }
  ssize_t read(int descriptor, void* data, std::size_t size, off_t offset) override {
    return refuses(Call::Read, &size) ? -1 : next_.read(descriptor, data, size, offset);
  }
  ssize_t write(int descriptor, const void* data, std::size_t size, off_t offset) override {
    return refuses(Call::Write, &size) ? -1 : next_.write(descriptor, data, size, offset);
  }
  int sync_file(int descriptor) override {
    return refuses(Call::SyncFile) ? -1 : next_.sync_file(descriptor);
  }
  int sync_folder(int descriptor) override {
    return refuses(Call::SyncFolder) ? -1 : next_.sync_folder(descriptor);
  }
  int rename(const char* from, const char* to, unsigned flags) override {
    return refuses(Call::Rename) ? -1 : next_.rename(from, to, flags);
  }
  int link(const char* from, const char* to) override {
    return refuses(Call::Link) ? -1 : next_.link(from, to);
  }
  int unlink(const char* path) override { return refuses(Call::Unlink) ? -1 : next_.unlink(path); }
  int make_folder(const char* path) override {
    return refuses(Call::MakeFolder) ? -1 : next_.make_folder(path);
  }
  int lock(int descriptor, int command, struct flock& range) override {
    return refuses(Call::Lock) ? -1 : next_.lock(descriptor, command, range);
  }

 private:
  bool refuses(Call call, std::size_t* size = nullptr) {
    const int answer = decide_(call);
    if (answer == kCutShort && size != nullptr) {
      *size = (*size + 1) / 2;
    }
    if (answer > 0) {
      errno = answer;
    }
    return answer > 0;
  }

  std::function<int(Call)> decide_;
  engine::FileSystem& next_ = engine::file_system();
  engine::ScopedFileSystem installed_{*this};
};

}  // namespace ckptdb::test
