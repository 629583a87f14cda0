#pragma once

#include <map>
#include <set>
#include <string>

#include "format/manifest.hpp"
#include "index/store_folder.hpp"

// Whole files, checked against their own checksums before they go anywhere.

namespace ckptdb::engine {

/// Throws Corruption. Returns the segments that it needs.
[[nodiscard]] SegmentUses check_manifest(const Manifest& manifest);

/// What is wrong with each of the segments in `layout` that is unsound. Damage that is `known` does
/// not count: it harms only some snapshots, and their reads will find it.
[[nodiscard]] std::map<SegmentId, std::string> check_segments(const Layout& layout,
                                                              const SegmentUses& segments,
                                                              const std::set<Extent>& known,
                                                              const OpenOptions& options);

}  // namespace ckptdb::engine
