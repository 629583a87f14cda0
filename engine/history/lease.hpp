#pragma once

// Leases, which protect the files of a write until a manifest lists them. A writer that dies leaves
// its lease unlocked, and so tells clean-up what to reclaim.

#include <mutex>
#include <set>
#include <vector>

#include "history/store_folder.hpp"
#include "io/fork.hpp"

namespace ckptdb::engine {

/// A locked file that tells clean-up to spare every file named after the lease. Unless
/// keep_segments() is called, those files are removed when the lease ends.
class Lease {
 public:
  enum class Writers : std::uint8_t { One, Many };

  explicit Lease(const StoreFolder& store, Writers writers = Writers::One);
  /// Joins another Lease that was taken for Writers::Many. The lease stays locked until its last
  /// holder has ended. Throws Conflict if the coordinator has released the lease.
  Lease(const StoreFolder& store, LeaseId joined);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  [[nodiscard]] const StoreFolder& store() const { return store_; }
  [[nodiscard]] LeaseId id() const { return id_; }

  /// A name for a new segment. Safe for many threads.
  [[nodiscard]] SegmentId name_segment();

  /// Makes the names of the lease's segments durable, if it has any.
  void sync_segment_names() const;

  /// Writes, syncs and reads back a manifest under a temporary name, and returns that name.
  /// `replaced` is as in Layout::new_manifest().
  Path write_manifest(ByteView header, const ManifestBody& body, SnapshotId replaced = 0);

  /// Throws Conflict if the store's path now leads to another folder, such as a copy, which lacks
  /// the segments that have been written.
  void check_in_place() const;

  /// Call this before the manifest is renamed, since it may then be on disk whatever fails. Unless
  /// mark_published() follows, the lease's file stays behind, and clean-up judges the segments.
  void keep_segments() {
    segments_.clear();
    is_in_doubt_ = true;
  }
  void mark_published() { is_in_doubt_ = false; }

 private:
  UninheritedFile acquire(Writers writers);
  UninheritedFile join();

  const StoreFolder& store_;
  LeaseId id_ = 0;
  UninheritedFile file_;
  std::mutex mutex_;
  std::vector<SegmentId> segments_;
  std::set<SnapshotId> manifests_;  ///< Each `replaced` that a manifest was written for.
  bool is_in_doubt_ = false;
  bool is_own_ = true;
};

}  // namespace ckptdb::engine
