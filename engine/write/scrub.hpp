#pragma once

// A save shares pages without reading them, so one that rots would spoil every later snapshot.
// Instead each save checks a hundredth of what it shares against the disk, and writes afresh
// whatever fails. Which hundredth follows from where a page lies and from the save's turn, a count
// that each manifest passes on, so the round goes on across restarts.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "read/page_reader.hpp"

namespace ckptdb::engine {

/// The saves in which every page has its turn.
inline constexpr std::uint64_t kScrubRound = 100;

/// Some consecutive turns. By default, none.
struct ScrubTurns {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  bool through_cache = false;  ///< Whether headers and footers may come from the page cache.

  /// For its header and footer.
  [[nodiscard]] bool cover(SegmentId segment) const { return cover(Extent{segment}); }
  [[nodiscard]] bool cover(const Extent& extent) const;
  /// With all of its layers.
  [[nodiscard]] bool cover(const Page& page) const;
};

/// Does a save's scrubbing, for one thread. It records the damage that it finds.
class Scrubber {
 public:
  Scrubber(const StoreFolder& store, ScrubTurns turns) : store_(store), turns_(turns) {}

  [[nodiscard]] const ScrubTurns& turns() const { return turns_; }

  // Both are true for what does not have its turn.

  [[nodiscard]] bool passes(SegmentId segment) const;
  [[nodiscard]] bool passes(const TableRef& table);

  /// Checks the pages at the positions that are `due`, and returns the positions that fail. The
  /// pages have the sizes of those of `table`.
  [[nodiscard]] std::vector<std::size_t> failures_among(const TableRef& table,
                                                        std::span<const Page> pages,
                                                        std::span<const std::size_t> due);

 private:
  DiskChecker& disk() { return disk_ ? *disk_ : disk_.emplace(store_); }

  const StoreFolder& store_;
  ScrubTurns turns_;
  std::optional<DiskChecker> disk_;
};

}  // namespace ckptdb::engine
