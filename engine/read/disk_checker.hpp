#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>

#include "read/page_reader.hpp"

namespace ckptdb::engine {

/// Checks pages against the disk. The page cache can hold the right bytes of a sector that has gone
/// bad, until they are evicted or the machine restarts. For one thread.
///
/// Each check throws Corruption, or Storage for a sector that cannot be read, and records that.
class DiskChecker {
 public:
  /// `source` is a store or a snapshot, as for SegmentFiles.
  template <typename Source>
  explicit DiskChecker(const Source& source) : files_(source, SegmentFiles::Pattern::FromTheDisk) {}

  /// Says which pages come next, so that their patches are read together.
  void expect(std::span<const Page* const> pages);

  void check(const Page& page, std::uint64_t size);
  void check_table(const Box& box, std::uint64_t table) { (void)reader_.pages_of(box, table); }

 private:
  SegmentFiles files_;
  PageReader reader_{files_};
  Extent at_hand_;
};

/// Whether any of its layers is among `damaged`.
[[nodiscard]] bool has_damaged_layer(const std::set<Extent>& damaged, const Page& page);

}  // namespace ckptdb::engine
