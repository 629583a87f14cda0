#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "index/file_history.hpp"
#include "rewrite/copy_source.hpp"

namespace ckptdb::engine {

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
