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
  /// No refs means all. Throws NotFound, or Corruption if a chosen manifest cannot be read.
  CopySource(const StoreFolder& store, std::span<const Ref> refs);

  /// Oldest first.
  [[nodiscard]] const std::vector<HistoryEntry>& chosen() const { return chosen_; }
  [[nodiscard]] const Refs& refs() const { return refs_; }
  /// Of any of its snapshots, chosen or not.
  [[nodiscard]] std::optional<SnapshotId> id_of(const Uuid& uuid) const;
  [[nodiscard]] std::optional<Uuid> uuid_of(std::optional<SnapshotId> id) const;

  /// Once for each. Null if it has been removed since, which only happens past the first 256, with
  /// those that refs point to counted first.
  [[nodiscard]] std::shared_ptr<const PinnedSnapshot> take(const HistoryEntry& entry);

 private:
  void learn(const History& history, std::span<const Ref> refs);
  void pin_the_foremost();

  const StoreFolder& store_;
  std::vector<HistoryEntry> chosen_;
  Refs refs_;
  std::map<Uuid, SnapshotId> ids_;
  std::map<SnapshotId, Uuid> uuids_;
  std::map<SnapshotId, std::shared_ptr<const PinnedSnapshot>> pins_;
};

}  // namespace ckptdb::engine
