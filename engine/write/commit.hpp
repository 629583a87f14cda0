#pragma once

#include <cstdint>
#include <optional>

#include "ckptdb/options.hpp"
#include "format/manifest.hpp"
#include "index/history.hpp"
#include "index/store_folder.hpp"
#include "write/lease.hpp"

namespace ckptdb::engine {

/// The parent that a save with these options has now.
/// Throws NotFound for an unknown parent, and Conflict if its tag is a branch or its branch a tag.
[[nodiscard]] std::optional<SnapshotId> parent_for(const History& history,
                                                   const SaveOptions& options);

/// A snapshot whose segments are durable.
struct Draft {
  ManifestBody manifest;
  std::optional<SnapshotId> parent;
  std::uint64_t segment_bytes = 0;
};

/// Writes the manifest and publishes it, atomically and durably.
[[nodiscard]] SnapshotInfo commit(const StoreFolder& store, Lease& lease, const Draft& draft,
                                  const SaveOptions& options);

}  // namespace ckptdb::engine
