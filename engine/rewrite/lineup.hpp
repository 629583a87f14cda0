#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "read/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// The snapshots that a store had when a compaction began, and what each is to become.
class Lineup {
 public:
  /// With `archive`, none is kept flat.
  Lineup(const StoreFolder& store, bool archive);

  /// Flat ones first, and each kind newest first, so a reference comes before what builds on it.
  [[nodiscard]] std::vector<SnapshotId> order() const;
  [[nodiscard]] std::size_t size() const { return members_.size(); }
  [[nodiscard]] bool has_ref(SnapshotId id) const { return members_.at(id).has_ref; }
  [[nodiscard]] bool is_flat(SnapshotId id) const { return !archive_ && has_ref(id); }
  /// What its pages are to be differences from: the next on its branch, or failing that any other.
  [[nodiscard]] std::optional<SnapshotId> reference_of(SnapshotId id) const;

  /// As CatalogEntry::compacted_form, once it is done.
  [[nodiscard]] std::uint64_t form_for(SnapshotId id) const;
  [[nodiscard]] bool is_settled(SnapshotId id) const {
    return members_.at(id).listed.compacted_form == form_for(id);
  }
  [[nodiscard]] bool are_all_settled() const;
  [[nodiscard]] bool was_ever_compacted(SnapshotId id) const {
    return members_.at(id).listed.compacted_form != 0 || members_.at(id).listed.generation != 0;
  }

  [[nodiscard]] ManifestId manifest_of(SnapshotId id) const {
    return {id, members_.at(id).listed.generation};
  }
  /// Null if it has been removed from the store, and then it leaves the lineup too.
  [[nodiscard]] std::shared_ptr<const PinnedSnapshot> pin(SnapshotId id);
  /// The same for its reference, or the next best if that has been removed. Null if it has none.
  [[nodiscard]] std::shared_ptr<const PinnedSnapshot> pin_reference_of(SnapshotId id);

  void update(SnapshotId id, const CatalogEntry& listed) { members_.at(id).listed = listed; }
  void remove(SnapshotId id) { members_.erase(id); }

 private:
  struct Member {
    CatalogEntry listed;
    std::string branch;
    bool has_ref = false;
  };

  const StoreFolder& store_;
  bool archive_;
  std::map<SnapshotId, Member> members_;
};

}  // namespace ckptdb::engine
