#pragma once

// The rules of a push or a pull, which are the same in both directions. They move no file, and
// never lose work that only the destination has.

#include <map>
#include <set>
#include <span>
#include <vector>

#include "history/publish.hpp"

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

  /// Given the files that move, and the destination's catalog, it makes that catalog list the new
  /// manifests and have the source's refs, properties and record of damage.
  void complete(Change& change) const;

 private:
  /// Whether the side that has this catalog has had the other's snapshot.
  [[nodiscard]] bool has_seen(const Catalog& side, SnapshotId id) const {
    return id <= agreed_.through || side.snapshots.contains(id);
  }
  void update_refs(Catalog& catalog) const;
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
