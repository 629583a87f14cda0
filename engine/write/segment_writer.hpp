#pragma once

// Laying out one new segment: a header, aligned extents, and a footer that has the checksum of
// each. The segment store gets the bytes in large, aligned pieces.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "format/page.hpp"
#include "format/segment.hpp"
#include "history/lease.hpp"
#include "io/buffer.hpp"

namespace ckptdb::engine {

/// For one thread at a time.
class SegmentWriter {
 public:
  struct Appended {
    Extent extent;
    Hash checksum;  ///< Of the bytes that go to disk, even if the source changes meanwhile.
  };

  explicit SegmentWriter(Lease& lease);

  [[nodiscard]] SegmentId id() const { return id_; }
  [[nodiscard]] std::uint64_t size() const { return written_ + buffered_; }

  /// `content` is as in FooterEntry.
  Appended append(std::uint8_t content, ByteView bytes, std::uint64_t alignment,
                  Caching caching = Caching::Keep);

  /// Writes the footer and everything before it. Nothing may be appended after.
  void seal();
  void sync() { segment_->sync(); }

 private:
  /// Returns where in the buffer `bytes` now lie.
  ByteView add_to_buffer(std::uint64_t padding, ByteView bytes);
  void flush(std::uint64_t size);

  SegmentId id_;
  std::unique_ptr<NewSegment> segment_;
  Buffer buffer_;
  std::uint64_t written_ = 0;
  std::uint64_t buffered_ = 0;
  std::uint64_t kept_until_ = 0;  ///< The end of the last extent that is wanted in the cache.
  std::vector<FooterEntry> footer_;
};

}  // namespace ckptdb::engine
