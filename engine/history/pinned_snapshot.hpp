#pragma once

// Pins, which keep an open snapshot readable whatever is pruned or compacted meanwhile. Every read
// starts from one.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/select.hpp"
#include "format/manifest.hpp"
#include "history/history.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

class PinnedSnapshot;
using Pin = std::shared_ptr<const PinnedSnapshot>;

/// A snapshot with a shared lock on its manifest. While the lock is held, by this process or a
/// child that inherited it, none of the snapshot's files is removed. Safe for many threads.
class PinnedSnapshot {
 public:
  /// Throws NotFound, or Corruption if its manifest is missing or damaged.
  [[nodiscard]] static Pin open(const StoreFolder& store, const Ref& ref);

  /// The snapshot that `choose` takes from the history, or null if it takes none. If that is
  /// removed before it is pinned, `choose` is asked again.
  [[nodiscard]] static Pin open_chosen(
      const StoreFolder& store,
      const std::function<std::optional<SnapshotId>(const History&)>& choose);

  /// Without the history, so its info has only the id. Null if the manifest is not there.
  [[nodiscard]] static Pin try_open(const StoreFolder& store, ManifestId id);

  /// As open(), but null if the snapshot has been removed.
  [[nodiscard]] static Pin open_unless_removed(const StoreFolder& store, SnapshotId id);
  /// The same, with no lookup unless compaction has replaced this manifest.
  [[nodiscard]] static Pin open_unless_removed(const StoreFolder& store, ManifestId id);
  /// A manifest that is about to be published as `info`. The pin follows it to its new name.
  [[nodiscard]] static Pin open_unpublished(const StoreFolder& store, const Path& manifest,
                                            const SnapshotInfo& info);

  PinnedSnapshot(StoreFolder store, SnapshotInfo info, File pinned);

  [[nodiscard]] const StoreFolder& store() const { return store_; }
  /// The same, at the path that it has now if the folder has been moved, or a symbolic link that
  /// led to it has been changed. The pin knows where that is.
  [[nodiscard]] StoreFolder located_store() const;
  [[nodiscard]] const SnapshotInfo& info() const { return info_; }
  [[nodiscard]] const Manifest& manifest() const { return manifest_; }

  /// Of its whole store, as it is now.
  [[nodiscard]] std::set<Extent> recorded_damage() const;

  // These throw NotFound.
  [[nodiscard]] const TensorRecord& tensor(std::string_view name) const;
  [[nodiscard]] const TensorRecord& attachment(std::string_view name) const;

  /// The record that has the pages of the tensor `name`.
  [[nodiscard]] const TensorRecord& holder_of(std::string_view name) const {
    return manifest_.tensors().holder_of(tensor(name));
  }

  /// As messages name one of its tensors or attachments.
  [[nodiscard]] std::string describe(std::string_view name) const;

 private:
  StoreFolder store_;
  SnapshotInfo info_;
  Manifest manifest_;
};

/// A snapshot's state tree, which is decoded at its first use and then kept. It is apart from the
/// pin so that mappings, which hold the pin, do not hold the tree. Safe for many threads.
class SnapshotTree {
 public:
  /// As engine::select(). `snapshot` is the same at every call.
  [[nodiscard]] Value select(const PinnedSnapshot& snapshot, const Selection& selection) const;

 private:
  Lazy<Value> tree_;
  Lazy<LinkTargets> targets_;
};

}  // namespace ckptdb::engine
