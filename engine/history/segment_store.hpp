#pragma once

// Where a store's segments are kept. A segment has a random name, is written once from start to
// end, and never changes. Saves, reads, compaction and clean-up reach segments only through this
// interface. Push, pull and linked stores move whole files, and so need the folder.

#include <cstdint>
#include <memory>
#include <optional>
#include <set>

#include "format/manifest.hpp"

namespace ckptdb::engine {

enum class ReadPattern : std::uint8_t {
  Scattered,
  Sequential,
  Uncached,  ///< Reads show what the medium holds, and not a cache of it. For one thread.
};

enum class Caching : std::uint8_t {
  Keep,
  /// For bytes that will not be read soon. Saves a copy, and evicts nothing from the cache.
  Bypass,
};

/// A segment that is being written, by one thread at a time.
class NewSegment {
 public:
  virtual ~NewSegment() = default;

  /// With Caching::Bypass, the address, the size and all earlier sizes are multiples of 4 KiB.
  virtual void append(ByteView bytes, Caching caching) = 0;
  /// Makes the bytes durable. After a failure the segment must be abandoned.
  virtual void sync() = 0;
};

/// Failures are Storage errors. Safe for many threads.
class SegmentStore {
 public:
  virtual ~SegmentStore() = default;

  [[nodiscard]] virtual std::unique_ptr<NewSegment> create(SegmentId id) const = 0;
  /// Makes the names of the segments that have been created durable.
  virtual void sync_names() const = 0;

  /// Null if the segment is missing. Pages are mapped if the result is a File, and else copied.
  [[nodiscard]] virtual std::unique_ptr<const Readable> try_open(SegmentId id,
                                                                 ReadPattern pattern) const = 0;
  /// Nothing if the segment is missing.
  [[nodiscard]] virtual std::optional<std::uint64_t> size_of(SegmentId id) const = 0;
  [[nodiscard]] virtual std::set<SegmentId> list() const = 0;
  /// Succeeds if the segment is missing already.
  virtual void remove(SegmentId id) const = 0;
  /// How messages name the segment.
  [[nodiscard]] virtual Path path_of(SegmentId id) const = 0;

  /// Throws Corruption if the segment is missing.
  [[nodiscard]] std::unique_ptr<const Readable> open(
      SegmentId id, ReadPattern pattern = ReadPattern::Scattered) const;
  /// Whether every one of `segments` exists, with its recorded size.
  [[nodiscard]] bool has_all(const SegmentUses& segments) const;
};

/// The segments that are files in the folder of a store.
[[nodiscard]] std::shared_ptr<const SegmentStore> segments_in(const Layout& layout);

}  // namespace ckptdb::engine
