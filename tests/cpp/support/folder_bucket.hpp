#pragma once

#include <functional>

#include "io/file.hpp"
#include "support/helpers.hpp"

namespace ckptdb::test {

/// A folder as a bucket, for one push or pull.
class FolderBucket final : public Bucket {
 public:
  explicit FolderBucket(fs::path root) : root_(std::move(root)) {}

  /// Called before each file moves. If it throws, half of the file has moved.
  std::function<void(const Move&)> before_move = [](const Move&) {};
  std::uint64_t segment_bytes_moved = 0;

  [[nodiscard]] std::string name() const override { return root_; }
  [[nodiscard]] fs::path scratch() const override { return scratch_.path(); }

  std::map<std::string, std::uint64_t> list(const std::string& folder) override {
    std::map<std::string, std::uint64_t> sizes;
    std::error_code is_missing;
    for (const auto& entry : fs::directory_iterator(root_ / folder, is_missing)) {
      sizes[entry.path().filename()] = entry.is_regular_file() ? entry.file_size() : 0;
    }
    return sizes;
  }

  void get(std::span<const Move> files) override {
    for (const Move& file : files) {
      move(file, root_ / file.name, file.local);
    }
  }

  void put(std::span<const Move> files) override {
    for (const Move& file : files) {
      move(file, file.local, root_ / file.name);
    }
  }

  void put_atomically(const Move& file) override {
    move(file, file.local, root_ / (file.name + ".new"));
    fs::rename(root_ / (file.name + ".new"), root_ / file.name);
  }

 private:
  void move(const Move& file, const fs::path& from, const fs::path& to) {
    const Bytes bytes = read_file(from);
    fs::create_directories(to.parent_path());
    overwrite_file(to, std::span(bytes).first(bytes.size() / 2));
    before_move(file);
    // Through the seam and with no sync, so that a model disk knows of the file. It is read again,
    // since `before_move` may have replaced it.
    fs::remove(to);
    engine::File::open(to, engine::File::Access::Create).write(0, read_file(from));
    segment_bytes_moved += file.size;
  }

  fs::path root_;
  Scratch scratch_{Scratch::kInMemory};
};

}  // namespace ckptdb::test
