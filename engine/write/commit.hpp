#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "ckptdb/options.hpp"
#include "format/manifest.hpp"
#include "history/history.hpp"
#include "history/lease.hpp"
#include "history/pinned_snapshot.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// Throws InvalidArgument for a name or properties that a snapshot cannot have.
void check_options(const SaveOptions& options);

/// The parent that a save with these options has now.
/// Throws NotFound for an unknown parent, and Conflict if its tag is a branch or its branch a tag.
[[nodiscard]] std::optional<SnapshotId> parent_for(const History& history,
                                                   const SaveOptions& options);

/// A snapshot whose segments are durable.
struct Draft {
  ManifestBody manifest;
  std::optional<SnapshotId> parent;
  std::uint64_t segment_bytes = 0;
  std::optional<std::uint64_t> scrub_turn{};  ///< As in CommitEffects.
};

struct Conditions {
  /// Called under the exclusive lock. It may throw to refuse the commit.
  std::function<void(const History&)> check{};
  /// If not null, this is set to the new snapshot, pinned before anyone could remove it.
  std::shared_ptr<const PinnedSnapshot>* pin = nullptr;
};

/// Writes the manifest and publishes it, atomically and durably.
[[nodiscard]] SnapshotInfo commit(const StoreFolder& store, Lease& lease, const Draft& draft,
                                  const SaveOptions& options, const Conditions& conditions = {});

}  // namespace ckptdb::engine
