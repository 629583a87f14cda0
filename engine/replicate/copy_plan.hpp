#pragma once

// What a copy between two stores decides before it moves a page: which snapshots the destination
// lacks, and what becomes of its branches and tags.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "history/file_history.hpp"
#include "history/history.hpp"
#include "history/pinned_snapshot.hpp"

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
  [[nodiscard]] Pin open(const HistoryEntry& entry) const;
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
  std::map<SnapshotId, Pin> pins_;
};

enum class CopyNeed : std::uint8_t {
  None,     ///< The destination has it.
  Removed,  ///< It had it from a copy of everything, and let it go. Back it would count as new.
  Copy,
  Mend,  ///< The destination's is damaged, or has had tensors dropped and is wanted whole.
};

/// What a copy has to do for each chosen snapshot, by what the destination holds at its start.
struct CopyPlan {
  /// `is_of_all`: no snapshot was named.
  CopyPlan(const CopySource& source, const Uuid& source_store, const StoreFolder& destination,
           bool is_of_all);

  std::vector<HistoryEntry> present;     ///< All that the destination has.
  std::map<Uuid, SnapshotId> ids;        ///< In the destination.
  std::map<SnapshotId, CopyNeed> needs;  ///< By ids in the source.
};

/// What a copy does to the branches, tags and annotations of its destination. A branch never
/// leaves work that the source does not have for a snapshot that is older.
class CopyRefs {
 public:
  /// `branch` is as in CopyOptions. Both must outlive this.
  CopyRefs(const CopySource& source, const std::optional<std::string>& branch)
      : source_(source), branch_(branch) {}

  [[nodiscard]] const std::string& branch_for(const SnapshotInfo& info) const {
    return branch_ ? *branch_ : info.branch;
  }
  /// Throws Conflict if the snapshot needs a name for a tag that is a branch there, or the reverse.
  void check(const History& destination, const SnapshotInfo& info) const;
  /// Its tags, but for any that a copy to a named branch would take from another branch.
  [[nodiscard]] std::vector<std::string> tags_for(const History& destination,
                                                  const SnapshotInfo& info) const;
  /// Whether its commit moves its branch.
  [[nodiscard]] bool advances(const History& destination, const SnapshotInfo& info) const;
  /// Once the snapshots are there, under these ids: all that their commits have not done.
  void bring_up_to_date(const FileHistory& before, Catalog& after,
                        const std::map<Uuid, SnapshotId>& ids) const;

 private:
  /// The head of a branch of the destination, if it has that branch.
  [[nodiscard]] static std::optional<SnapshotInfo> head_of(const History& destination,
                                                           const std::string& branch);

  const CopySource& source_;
  const std::optional<std::string>& branch_;
};

}  // namespace ckptdb::engine
