#pragma once

#include <set>

#include "format/layout.hpp"

// A manifest that cannot be read may yet be put back, so clean-up must keep its segments, and
// cannot tell which they are. They are all older than the manifest, though. So the first clean-up
// to meet it writes a hold, which lists every segment of the store, and later segments are
// reclaimed as usual. The caller holds the exclusive lock.
namespace ckptdb::engine {

/// The segments that the manifest's hold lists. If it has none that can be read, they are
/// `present`, and it gets a new hold unless the disk refuses.
[[nodiscard]] std::set<SegmentId> hold_segments(const Layout& layout, ManifestId id,
                                                const std::set<SegmentId>& present);

void release_holds_except(const Layout& layout, const std::set<ManifestId>& unreadable);

}  // namespace ckptdb::engine
