#pragma once

// Random access to bytes that can only be produced from their start, such as compressed ones. They
// are produced once, into a nameless file, and their room is given back when reads have moved on.
// So memory stays bounded, and time grows with the size whatever the order of the reads.

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "ckptdb/snapshot.hpp"
#include "common/file_names.hpp"

namespace ckptdb::formats {

/// Safe for many threads. It must be owned by a shared_ptr, which its sources keep alive.
class Spool : public std::enable_shared_from_this<Spool> {
 public:
  /// Gives `sink` exactly the first `size` bytes, in order, or throws.
  using Producer = std::function<void(std::uint64_t size, const Snapshot::Sink& sink)>;

  /// The file is made at the first need: in `folder`, or in the nearest folder above it that
  /// exists, or if it is empty in the temporary folder.
  explicit Spool(Path folder = {}) : folder_(std::move(folder)) {}

  [[nodiscard]] ByteSource source_of(std::uint64_t size, Producer produce);

 private:
  class File;
  class Copy;
  struct Stream;
  struct Use {
    std::shared_ptr<Copy> copy;
    std::uint64_t bytes_read_then;
  };

  /// Notes a read of the stream, and drops the copies that have long been idle.
  std::shared_ptr<Copy> copy_for(Stream& stream, std::uint64_t bytes_wanted);

  Path folder_;
  std::mutex mutex_;
  std::shared_ptr<File> file_;
  std::uint64_t end_ = 0;  ///< Of the copies in the file.
  std::uint64_t bytes_read_ = 0;
  std::list<Use> uses_;  ///< The least recent is first.
};

}  // namespace ckptdb::formats
