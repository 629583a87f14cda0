#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "history/file_history.hpp"

namespace ckptdb::engine {

/// What a push or a pull does to a history. Snapshots keep their ids, so two histories have
/// diverged if one id means different snapshots, or if each has moved a branch where the other has
/// not seen it.
class Exchange {
 public:
  /// Both must outlive this. Throws NotFound for an unknown ref.
  Exchange(const FileHistory& source, const FileHistory& destination, std::span<const Ref> refs);

  /// Those whose manifests check() needs on both sides.
  [[nodiscard]] std::vector<SnapshotId> ids_to_compare() const;
  /// Throws Conflict.
  void check() const;

  /// Of the chosen snapshots, oldest first.
  [[nodiscard]] std::vector<SnapshotId> missing() const;

  /// Brings the refs and properties of `catalog`, which is the destination's with any snapshots
  /// that have arrived, up to date.
  void update(Catalog& catalog) const;
  /// The destination's copies of the `moved` segments are now as damaged as the source's.
  void carry_damage(const SegmentUses& moved, Catalog& catalog) const;

 private:
  /// Whether the side that has this catalog has had the other's snapshot.
  [[nodiscard]] bool has_seen(const Catalog& side, SnapshotId id) const {
    return id <= agreed_.through || side.snapshots.contains(id);
  }
  void check_ref(const std::string& name, const RefTarget& ours) const;
  /// Where the source of the last exchange had the ref, if that is known.
  [[nodiscard]] std::optional<SnapshotId> last_agreed(const std::string& name) const;
  /// A ref follows the side that has moved it since the last exchange, even backwards, or if both
  /// have, the later snapshot. A branch never leaves a snapshot that the source has not seen.
  [[nodiscard]] bool should_move(const std::string& name, const RefTarget& ours,
                                 SnapshotId theirs) const;

  const FileHistory& source_;
  const FileHistory& destination_;
  Agreement agreed_;
  std::set<SnapshotId> chosen_;
};

}  // namespace ckptdb::engine
