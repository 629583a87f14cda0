#pragma once

#include <functional>

#include "ckptdb/error.hpp"
#include "history/file_history.hpp"
#include "history/index_history.hpp"
#include "history/lookup.hpp"
#include "history/store_folder.hpp"
#include "history/store_lock.hpp"

namespace ckptdb::engine {

// Removing a snapshot takes a new catalog, and so some space. A small file keeps that in hand.

[[nodiscard]] bool means_disk_is_full(const Error& error);

/// Makes the reserve if it is not there and there is room. It never fails.
void restore_reserve(const Layout& layout);

/// Replaces the catalog. On a full disk it gives up the reserve for that, and also the index, which
/// is larger than any catalog that it describes. Returns whether the index is still there.
/// The caller holds the exclusive lock.
bool write_catalog_from_reserve(const StoreFolder& store, const Catalog& catalog);

/// Writes a new index from `history`, without opening the old one. The caller holds the exclusive
/// lock. Returns whether it could.
bool try_rebuild_index(const StoreFolder& store, const FileHistory& history);

/// The right to change a store's history: the exclusive lock, with the index brought up to date.
///
/// A change is made when it reaches the files. The index follows; if it cannot, the change stands,
/// and everyone sees that the index is behind.
class LockedHistory {
 public:
  /// Throws Corruption if the folder has files of two histories.
  explicit LockedHistory(const StoreFolder& store);

  /// As query_history().
  void query(const HistoryQuery& query);

  /// The history as the files tell it. If a manifest in the log cannot be read, the index supplies
  /// what that commit did.
  [[nodiscard]] Catalog read_catalog() const;

  /// Publishes a synced manifest as the next snapshot, durably, and sets `info.id`.
  void publish(const Path& new_manifest, SnapshotInfo& info, bool moves_branch = true);

  /// Lets `change` edit the catalog, and replaces it durably if it did, even on a full disk.
  /// Notes of damage move into it.
  void amend(const std::function<void(const FileHistory& before, Catalog& after)>& change);

 private:
  /// Returns the history that the files tell.
  Catalog roll_forward();
  void refuse_later_manifests() const;
  void write_index(const std::function<void(const IndexHistory&, const CatalogFile&)>& change);

  const StoreFolder& store_;
  StoreLock lock_;
  std::unique_ptr<IndexHistory> index_;  ///< Null unless it is current.
  SnapshotId next_id_ = 0;
};

}  // namespace ckptdb::engine
