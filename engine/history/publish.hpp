#pragma once

// The one place where a history changes. Saves, edits, copies, compaction, pushes, pulls, prunes
// and changes to refs each describe a Change, and publish() makes it atomic and durable. No
// manifest is named before its segments are durable, and nothing is listed before its manifest is.

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "history/lease.hpp"
#include "history/lookup.hpp"
#include "history/pinned_snapshot.hpp"
#include "history/store_lock.hpp"

namespace ckptdb::engine {

/// The files of a change are complete and synced, and lie where no reader looks for them.
struct Change {
  Lease* lease = nullptr;                ///< Keeps clean-up away from the files meanwhile.
  std::map<SegmentId, Path> segments{};  ///< Whole segments of another store.
  std::map<ManifestId, Path> manifests{};
  std::optional<Catalog> catalog{};  ///< The new catalog, which lists the files.
  /// A commit has no catalog. Its one manifest, open here, has the next id and so extends the log.
  const Manifest* commit = nullptr;
};

/// The right to change one history, in a folder or in a bucket.
class HistoryWriter {
 public:
  virtual ~HistoryWriter() = default;

  /// The history as it stands. Valid until the next publish().
  [[nodiscard]] virtual const FileHistory& current() = 0;

 private:
  friend void publish(HistoryWriter& history, const Change& change);

  /// Durably gives the files their names, segments first.
  virtual void add_files(const Change& change) = 0;
  /// Replaces the catalog atomically and durably. May skip a catalog that would change nothing.
  virtual void replace_catalog(const Catalog& catalog) = 0;
};

/// After a failure or a crash, the history is as it was or has the whole change.
void publish(HistoryWriter& history, const Change& change);

/// The writer of a folder's history. It holds the store's lock, with the index brought up to date.
/// A change is made when it reaches the files. The index is written next; if that fails, the change
/// stands, and readers see that the index is behind.
class LockedHistory final : public HistoryWriter {
 public:
  /// Throws Corruption if the folder has files of two histories.
  explicit LockedHistory(const StoreFolder& store);

  /// As query_history(). Unlike current(), its cost does not grow with the history.
  template <typename Query>
  auto query(const Query& query) {
    return query_index_or_files(
        index_.get(), [&]() -> const FileHistory& { return rebuild_index(); }, query);
  }

  [[nodiscard]] const FileHistory& current() override;

 private:
  void add_files(const Change& change) override;
  void replace_catalog(const Catalog& catalog) override;

  void extend_log(const Change& change);
  [[nodiscard]] Catalog read_catalog() const;
  const FileHistory& rebuild_index();
  void refuse_later_manifests() const;
  void write_index(const std::function<void(const IndexHistory&, const CatalogFile&)>& change);

  const StoreFolder& store_;
  StoreLock lock_;
  std::shared_ptr<const IndexHistory> index_;  ///< Null unless the index is current.
  SnapshotId next_id_ = 0;
  std::unique_ptr<FileHistory> current_;
  std::set<Extent> damage_notes_;  ///< The notes that `current_` includes.
};

/// A new snapshot whose segments are durable.
struct Commit {
  SnapshotInfo info;  ///< commit() fills in the id and the bytes written.
  CommitEffects effects;
  ManifestBody body;
  std::uint64_t segment_bytes = 0;  ///< The size of the new segments.
  SnapshotId lowest_id = 0;         ///< Ids below this are skipped.
  /// Runs under the lock, perhaps twice. It may revise `info` and `effects`, or throw to refuse.
  std::function<void(const History&, Commit&)> revise{};
};

/// Writes the manifest and publishes it. The snapshot is pinned before anyone could remove it.
Pin commit(Lease& lease, Commit draft);

/// Publishes a change to the catalog alone, even on a full disk.
void amend_catalog(const StoreFolder& store,
                   const std::function<void(const FileHistory& before, Catalog& after)>& change);

}  // namespace ckptdb::engine
