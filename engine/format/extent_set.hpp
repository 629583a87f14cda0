#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "format/page.hpp"
#include "format/segment.hpp"

namespace ckptdb::engine {

/// The extents that something needs. Those that touch are kept as one, so it stays small.
class ExtentSet {
 public:
  /// Returns whether it is new.
  bool add(const Extent& extent);
  [[nodiscard]] bool contains(const Extent& extent) const;
  [[nodiscard]] bool has_any_of(SegmentId segment) const { return runs_.contains(segment); }
  /// The size of the extents that a segment's footer lists and this lacks.
  [[nodiscard]] std::uint64_t bytes_lacking(SegmentId segment,
                                            std::span<const FooterEntry> footer) const;

 private:
  using Runs = std::map<std::uint64_t, std::uint64_t>;  ///< From where each starts to its end.

  std::map<SegmentId, Runs> runs_;
};

}  // namespace ckptdb::engine
