#pragma once

// Reading one page: its layers are fetched from their segments and applied in order, and the result
// is checked against the page's hash. A failure is recorded as damage before it is thrown.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "format/page.hpp"
#include "format/tensor_table.hpp"
#include "history/pinned_snapshot.hpp"
#include "io/buffer.hpp"
#include "read/footers.hpp"
#include "read/prefetch.hpp"

namespace ckptdb::engine {

/// The segments that one call has open, which its threads share. Their number is bounded, and none
/// stays open between calls: the pin keeps their names valid.
class OpenSegments {
 public:
  OpenSegments(const OpenStore& store, ReadPattern pattern) : store_(store), pattern_(pattern) {}
  /// Follows the snapshot's store if its folder is moved, even in the middle of the call.
  OpenSegments(const PinnedSnapshot& snapshot, ReadPattern pattern)
      : store_(snapshot.store()), snapshot_(&snapshot), pattern_(pattern) {}

  /// Throws Corruption if the segment is missing.
  [[nodiscard]] std::shared_ptr<const Readable> open(SegmentId id);
  /// The file from which to map `extents`, which lie in one segment. For a bucket that is the copy
  /// in the cache, or null if the cache lacks any of them.
  [[nodiscard]] std::shared_ptr<const File> open_to_map(std::span<const Extent> extents);

  /// Null for a folder.
  [[nodiscard]] const RemoteSegments* remote() const { return store_.segments->remote(); }
  [[nodiscard]] ReadPattern pattern() const { return pattern_; }
  /// The fewest threads that keep the disk or the bucket busy with reads.
  [[nodiscard]] unsigned fewest_readers() const;

  /// In a bucket, fetches these page tables together. No other thread may be using this object.
  void prefetch_tables(std::span<const TableRef> tables);
  [[nodiscard]] const Prefetched& tables() const { return tables_; }

  /// How many of the jobs with these sizes, from the first on, a reader should announce together.
  [[nodiscard]] std::size_t jobs_at_once(std::span<const std::uint64_t> job_bytes) const;

  [[nodiscard]] Footers& footers() { return footers_; }

  [[nodiscard]] bool uses_the_cache() const { return pattern_ != ReadPattern::Uncached; }

  /// As engine::record_damage(), with a limit on the number of notes.
  void record_damage(std::span<const Extent> extents);

 private:
  struct Open {
    std::shared_ptr<const Readable> file;
    std::uint64_t last_use = 0;
  };

  [[nodiscard]] OpenStore located() const {
    return snapshot_ != nullptr ? snapshot_->located_store() : store_;
  }

  const OpenStore& store_;
  const PinnedSnapshot* snapshot_ = nullptr;
  ReadPattern pattern_;
  std::atomic<std::uint64_t> damaged_extents_ = 0;
  std::mutex mutex_;
  std::shared_ptr<const SegmentStore> segments_;  ///< Where the store was last found.
  std::map<SegmentId, Open> open_;
  std::uint64_t uses_ = 0;
  Prefetched tables_{32};
  Footers footers_{*store_.segments};
};

/// The patches that one commit made to neighbouring pages lie side by side, and each is small. This
/// class buffers a window of each such run, so that many patches cost only a few reads.
class PatchWindows {
 public:
  explicit PatchWindows(OpenSegments& files) : files_(files) {}

  /// `runs` are in order, and are about to be read from start to end.
  void open_on(const std::vector<Extent>& runs);

  /// Nothing if `patch` is in none of the runs, or is too long. Valid until the next call.
  [[nodiscard]] std::optional<ByteView> try_read(const Extent& patch);

 private:
  struct Window {
    Extent run;
    Extent shown{};
  };

  OpenSegments& files_;
  std::vector<Window> windows_;
  Buffer memory_;
};

/// Reads pages and page tables for one thread, and throws Corruption for any that is not what was
/// written, after recording the damage. It uses pread, so that a failing disk or network gives an
/// error and not SIGBUS.
class PageReader {
 public:
  explicit PageReader(OpenSegments& files) : files_(files), patches_(files) {}

  /// The pages that one of a box's tables lists.
  [[nodiscard]] std::vector<Page> pages_of(const Box& box, std::uint64_t table);
  [[nodiscard]] std::vector<Page> pages_of(const TableRef& of) {
    return pages_of(*of.box, of.table);
  }

  /// As raw_extent_in(), for a table of several pages. Nothing if the table is damaged.
  [[nodiscard]] std::optional<Extent> raw_extent_of(const Box& box, std::uint64_t table);

  /// Announces the layers that are about to be read. Asks the kernel for the short runs all at
  /// once, and leaves the long runs to the kernel's own read-ahead. From a bucket, fetches them.
  void read_ahead(std::span<const Layer> layers);

  /// Says that small pages in this run are about to be read, so that one read can serve them all.
  void expect_reads_in(const Extent& run) { patches_.open_on({run}); }

  /// `out` is as long as the page.
  void read(const Page& page, std::span<std::byte> out);

  /// As read(), but faster for reads that outgrow the processor's caches.
  void stream(const Page& page, std::span<std::byte> out);

  /// Reads the page into this reader's own memory, which is valid until the reader's next use.
  [[nodiscard]] std::span<std::byte> view(const Page& page, std::uint64_t size);

  /// As view(), for the version of the page that its lowest `count` layers give. That version has
  /// no hash of its own, so the whole page is built on it and checked. The page is not all zero.
  [[nodiscard]] std::span<std::byte> view_lower(const Page& page, std::uint64_t size,
                                                std::size_t count);

  /// Applies patches to the bytes in `page`, and checks only that the patches are well formed.
  /// `written` is as in PatchOptions.
  void apply(std::span<const Layer> patches, std::span<std::byte> page,
             std::uint64_t* written = nullptr);

  /// A layer's bytes, unchecked, in this reader's own memory. Valid until the reader's next use.
  [[nodiscard]] ByteView stored_bytes(const Extent& extent);
  /// As stored_bytes(), but checked against the segment's footer, so that no page need be built.
  /// A failure is not recorded, since the footer may be what is damaged.
  [[nodiscard]] ByteView checked_bytes(const Extent& extent);

 private:
  template <typename Work>
  void recording_damage(std::span<const Layer> layers, const Work& work);
  template <typename Decode>
  void decode(const Extent& extent, const Decode& work);
  [[nodiscard]] std::optional<ByteView> at_hand(const Extent& extent);
  void assemble(std::span<const Layer> layers, std::span<std::byte> out);
  void check(const Page& page, const Hash& found);

  OpenSegments& files_;
  PatchWindows patches_;
  Prefetched prefetched_{8};  ///< Each of a read's workers has its own requests.
  Buffer page_;
  Buffer lower_;
  Buffer layer_;
};

/// Checks pages against the disk. The page cache can hold the right bytes of a sector that has gone
/// bad, until they are evicted or the machine restarts. For one thread.
///
/// A failed check records the damage, and throws Corruption, or Storage for an unreadable sector.
class DiskChecker {
 public:
  /// `source` is a store or a snapshot, as for OpenSegments.
  template <typename Source>
  explicit DiskChecker(const Source& source) : files_(source, ReadPattern::Uncached) {}

  /// Says which layers come next, so that they are read together.
  void expect(std::span<const Layer> layers);

  void check(const Page& page, std::uint64_t size);
  void check_table(const TableRef& table) { (void)reader_.pages_of(table); }

 private:
  OpenSegments files_;
  PageReader reader_{files_};
  Extent at_hand_;
};

/// Whether any layer of `page` is among `damaged`.
[[nodiscard]] bool has_damaged_layer(const std::set<Extent>& damaged, const Page& page);

}  // namespace ckptdb::engine
