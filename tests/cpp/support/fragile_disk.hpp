#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "io/file_system.hpp"
#include "support/helpers.hpp"

namespace ckptdb::test {

/// What is on a disk after a power cut: relative paths, with no content for a folder.
using DiskImage = std::map<fs::path, std::optional<Bytes>>;

void write_image(const DiskImage& image, const fs::path& folder);

/// Passes every call on, and keeps a model of what has been synced below a folder that starts
/// empty. It promises no more than POSIX does: a file's bytes last once the file is synced, and a
/// name once its folder is. Until then each write or change of name may land, in any combination,
/// and a write may tear. Only one thread may use the engine meanwhile.
class FragileDisk : public engine::FileSystem {
 public:
  explicit FragileDisk(fs::path folder);

  /// Called after each call that changes anything.
  std::function<void()> on_change = [] {};
  /// Asked, with the relative path, whether a sync should really be forgotten.
  std::function<bool(const fs::path&)> forgets_sync = [](const fs::path&) { return false; };

  /// Ways that a cut could leave the disk now: with nothing landed, with everything, with each
  /// change of name alone landed or alone lost, and in `random_images` more.
  [[nodiscard]] std::vector<DiskImage> cut_power(std::mt19937_64& random, int random_images) const;

  int open(const char* path, int flags) override;
  ssize_t write(int descriptor, const void* data, std::size_t size, off_t offset) override;
  int sync_file(int descriptor) override;
  int sync_folder(int descriptor) override;
  int rename(const char* from, const char* to, unsigned flags) override;
  int unlink(const char* path) override;
  int make_folder(const char* path) override;

 private:
  struct Inode {
    bool is_folder = false;
    Bytes synced{};
    std::vector<std::pair<std::size_t, Bytes>> writes{};
  };
  using Names = std::map<fs::path, std::shared_ptr<Inode>>;

  /// Atomic. Either name may be empty, and both are in one folder.
  struct NameChange {
    fs::path removed;
    fs::path added;
    std::shared_ptr<Inode> inode;

    [[nodiscard]] fs::path folder() const {
      return (added.empty() ? removed : added).parent_path();
    }
    void apply(Names& names) const;
  };

  enum class Fate : std::uint8_t { Vanishes, Lands, Tears };

  [[nodiscard]] DiskImage image(const std::function<bool(std::size_t)>& name_lands,
                                const std::function<Fate()>& fate_of_write) const;
  [[nodiscard]] static Bytes content_of(const Inode& inode, const std::function<Fate()>& fate);
  int record(int status, const NameChange& change);
  [[nodiscard]] fs::path relative(const char* path) const;

  fs::path folder_;
  std::map<int, fs::path> opened_;
  Names names_;
  Names synced_names_;
  std::vector<NameChange> changes_;
  engine::ScopedFileSystem installed_{*this};
};

}  // namespace ckptdb::test
