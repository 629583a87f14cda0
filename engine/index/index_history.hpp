#pragma once

#include "index/file_history.hpp"
#include "index/history.hpp"
#include "index/lmdb.hpp"

// The records in index.mdb. Everything here throws IndexUnusable if they cannot be trusted.
namespace ckptdb::engine {

/// The state of the files that an index is a copy of.
struct IndexStamp {
  Hash catalog;
  SnapshotId next_id = 0;
};

class IndexHistory final : public History {
 public:
  explicit IndexHistory(const LmdbTransaction& transaction);

  /// False if the catalog has been replaced, or a commit made, since it was written.
  [[nodiscard]] bool is_current(const Layout& layout, const CatalogFile& catalog) const;

  [[nodiscard]] SnapshotId next_id() const override { return stamp_.next_id; }
  [[nodiscard]] std::optional<RefTarget> find_ref(std::string_view name) const override;
  [[nodiscard]] std::optional<HistoryEntry> find_snapshot(SnapshotId id) const override;
  [[nodiscard]] Refs refs() const override;
  [[nodiscard]] std::vector<HistoryEntry> snapshots() const override;

 private:
  const LmdbTransaction& transaction_;
  IndexStamp stamp_;
};

/// Records one commit.
void index_commit(LmdbTransaction& transaction, const SnapshotInfo& info, bool moves_branch,
                  const Hash& catalog);

/// Turns the records of `before` into those of `after`, reading only the manifests that it must.
void index_difference(LmdbTransaction& transaction, const FileHistory& before,
                      const FileHistory& after, const Hash& catalog);

}  // namespace ckptdb::engine
