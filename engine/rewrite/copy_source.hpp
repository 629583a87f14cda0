#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "index/history.hpp"
#include "read/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// The chosen snapshots and the refs of a store, as they were at one moment.
class CopySource {
 public:
  /// No refs means all. Throws NotFound.
  CopySource(const StoreFolder& store, std::span<const Ref> refs);

  /// Oldest first.
  [[nodiscard]] const std::vector<HistoryEntry>& chosen() const { return chosen_; }
  [[nodiscard]] const Refs& refs() const { return refs_; }
  [[nodiscard]] bool has_ref_to(SnapshotId id) const { return ranks_.contains(id); }
  /// Whether `mark` was made from this store, and not from a clone of it that has gone its own way.
  [[nodiscard]] bool agrees_with(const CopyMark& mark) const {
    return mark.id < next_id_ && uuid_of(mark.id).value_or(mark.snapshot) == mark.snapshot;
  }
  /// Of any of its snapshots, chosen or not.
  [[nodiscard]] std::optional<SnapshotId> id_of(const Uuid& uuid) const;
  [[nodiscard]] std::optional<Uuid> uuid_of(std::optional<SnapshotId> id) const;

  /// Null if it has been removed since, which only happens past the first 256, with
  /// those that refs point to counted first.
  [[nodiscard]] std::shared_ptr<const PinnedSnapshot> open(const HistoryEntry& entry) const;
  void release(const HistoryEntry& entry) { pins_.erase(entry.info.id); }

 private:
  void learn(const History& history, std::span<const Ref> refs);
  void pin_the_foremost();

  const StoreFolder& store_;
  std::vector<HistoryEntry> chosen_;
  Refs refs_;
  SnapshotId next_id_ = 0;
  std::map<SnapshotId, int> ranks_;  ///< 2 for a head, 1 for any other that is tagged.
  std::map<Uuid, SnapshotId> ids_;
  std::map<SnapshotId, Uuid> uuids_;
  std::map<SnapshotId, std::shared_ptr<const PinnedSnapshot>> pins_;
};

}  // namespace ckptdb::engine
