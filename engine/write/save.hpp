#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "ckptdb/options.hpp"
#include "ckptdb/value.hpp"
#include "format/tensor_table.hpp"
#include "history/pinned_snapshot.hpp"
#include "history/store_folder.hpp"
#include "write/box_writer.hpp"

namespace ckptdb::engine {

struct Parent {
  std::optional<SnapshotId> id;
  std::shared_ptr<const PinnedSnapshot> snapshot;  ///< Null if there is none, or it is damaged.
  std::uint64_t scrub_turn = 0;                    ///< Of the save, as in CommitEffects.

  /// The one that a save with these options has now. Throws as parent_for() does.
  [[nodiscard]] static Parent pin(const StoreFolder& store, const SaveOptions& options);

  /// What such a save may share. This must outlive it.
  [[nodiscard]] ParentPages base_for(const SaveOptions& options, ScrubTurns turns,
                                     const std::set<SegmentId>* to_vacate = nullptr) const;
};

/// What the caller of an asynchronous save has left for its writer.
struct Captured {
  TakeStaged take_staged;
  /// The segments whose pages were copied so that they could move. Moving any other would read its
  /// pages from the disk, with no bytes to fall back on if one has rotted.
  std::set<SegmentId> to_vacate;
  std::function<void()> before_publishing;  ///< It may throw to prevent that.
};

/// Tensors whose pages other writers of the commit have made durable.
struct WrittenElsewhere {
  std::map<const Tensor*, std::vector<Box>> boxes{};  ///< They tile it.
  WrittenBoxes written{};
};

/// A state on its way to becoming a snapshot.
class Save {
 public:
  /// Throws InvalidArgument or Unsupported for a state or options that a snapshot cannot hold.
  Save(Value state, SaveOptions options, WrittenElsewhere elsewhere = {});
  Save(const Save&) = delete;
  Save& operator=(const Save&) = delete;

  [[nodiscard]] const SaveOptions& options() const { return options_; }
  /// Those that have their bytes from the caller.
  [[nodiscard]] std::span<const BoxToWrite> boxes() const { return boxes_; }

  /// Once only.
  SnapshotInfo commit(const StoreFolder& store, const Captured* captured = nullptr);

  /// The same, and gives the new snapshot, pinned before anyone could remove it.
  [[nodiscard]] std::shared_ptr<const PinnedSnapshot> commit_and_pin(const StoreFolder& store);

  /// The same, in a commit that has begun. `pin` is as in Conditions.
  SnapshotInfo commit(const StoreFolder& store, const Parent& parent, Lease& lease,
                      const Captured* captured = nullptr,
                      std::shared_ptr<const PinnedSnapshot>* pin = nullptr);

 private:
  Value state_;
  SaveOptions options_;
  WrittenElsewhere elsewhere_;
  std::vector<BoxToWrite> boxes_;
  TensorTableBuilder tensors_;
  Bytes tree_;
  TensorTableBuilder attachments_{0};  ///< Those that were given.
};

}  // namespace ckptdb::engine
