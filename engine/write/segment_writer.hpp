#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "format/page.hpp"
#include "format/segment.hpp"
#include "history/lease.hpp"
#include "io/buffer.hpp"

namespace ckptdb::engine {

enum class Caching : std::uint8_t {
  Keep,
  /// For bytes that will not be read soon. It spares the copy, and what else the cache holds.
  Bypass,
};

/// Appends to a new segment, for one thread at a time. Write-back starts as each buffer fills, so
/// the disk works while the next pages are hashed, and the final sync has little left to do.
class SegmentWriter {
 public:
  struct Appended {
    Extent extent;
    Hash checksum;  ///< Of the very bytes that go to disk, even if the source changes meanwhile.
  };

  explicit SegmentWriter(Lease& lease);

  [[nodiscard]] SegmentId id() const { return id_; }
  [[nodiscard]] std::uint64_t size() const { return written_ + buffered_; }

  /// `content` is as in FooterEntry.
  Appended append(std::uint8_t content, ByteView bytes, std::uint64_t alignment,
                  Caching caching = Caching::Keep);

  /// Writes the footer and everything before it. Nothing may be appended after.
  void seal();
  void sync() const { file_.sync(); }

 private:
  /// Returns where in the buffer `bytes` now lie.
  ByteView add_to_buffer(std::uint64_t padding, ByteView bytes);
  void flush(std::uint64_t size);

  SegmentId id_;
  File file_;
  Buffer buffer_;
  std::uint64_t written_ = 0;
  std::uint64_t buffered_ = 0;
  std::uint64_t kept_until_ = 0;  ///< The end of the last extent that is wanted in the cache.
  bool can_bypass_ = true;
  std::vector<FooterEntry> footer_;
};

}  // namespace ckptdb::engine
