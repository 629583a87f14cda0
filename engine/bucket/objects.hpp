#pragma once

// The engine's requests to a bucket. Every request goes through here, and is counted. Objects are
// named by the paths that Layout gives below the bucket's URL.

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ckptdb/object_store.hpp"
#include "codec/bytes.hpp"
#include "format/layout.hpp"
#include "io/traffic.hpp"

namespace ckptdb::engine {

/// How many small requests one call makes at once.
inline constexpr unsigned kRequestsAtOnce = 16;

struct WholeObject {
  std::unique_ptr<const Readable> file;  ///< Null if the object is missing.
  std::string etag;
};

/// The calls are those of ObjectStore. No failure of theirs means damage. Safe for many threads.
class BucketObjects {
 public:
  BucketObjects(Layout layout, std::shared_ptr<ObjectStore> store, std::shared_ptr<Traffic> traffic)
      : layout_(std::move(layout)), store_(std::move(store)), traffic_(std::move(traffic)) {}

  [[nodiscard]] const Layout& layout() const { return layout_; }

  [[nodiscard]] std::optional<ObjectStore::Reply> read(const Path& path, std::uint64_t offset,
                                                       std::span<std::byte> out) const;
  /// Up to `size` bytes from `offset` on. Null if the object is missing.
  [[nodiscard]] std::shared_ptr<const Bytes> read_bytes(const Path& path, std::uint64_t offset,
                                                        std::uint64_t size) const;
  /// A small object, whose size a listing has given. One that has replaced it is read whole too.
  [[nodiscard]] WholeObject read_whole(const Path& path, std::uint64_t size) const;
  [[nodiscard]] std::optional<std::uint64_t> size_of(const Path& path) const;
  [[nodiscard]] std::map<std::string, ObjectStore::Entry> list(const Path& folder) const;

  /// The sizes of the objects in `folder`, by what `parse` makes of their names.
  template <typename Id>
  [[nodiscard]] std::map<Id, std::uint64_t> list(
      const Path& folder, std::optional<Id> (*parse)(std::string_view)) const {
    std::map<Id, std::uint64_t> sizes;
    for (const auto& [name, entry] : list(folder)) {
      if (const auto id = parse(name)) {
        sizes.emplace(*id, entry.size);
      }
    }
    return sizes;
  }

  /// The upload must not outlive this object. If the reply to its last request is lost, it looks
  /// whether the object has appeared, so `path` must be new or be given the same bytes again.
  [[nodiscard]] std::unique_ptr<ObjectStore::Upload> upload(const Path& path) const;
  void write(const Path& path, ByteView bytes) const;
  [[nodiscard]] bool create(const Path& path, ByteView bytes) const;
  void remove(std::span<const Path> paths) const;

 private:
  class CountedUpload;

  [[nodiscard]] std::string name_of(const Path& path) const;

  Layout layout_;
  std::shared_ptr<ObjectStore> store_;
  std::shared_ptr<Traffic> traffic_;
};

/// The error for a file that a clean-up has deleted while it was still being read.
[[noreturn]] void fail_after_grace(const Path& path);

}  // namespace ckptdb::engine
