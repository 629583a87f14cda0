#pragma once

// Leases, which protect the files of a write until a manifest lists them. Clean-up spares what a
// lease needs for as long as its writer lives, and then reclaims it.

#include <memory>
#include <mutex>
#include <variant>
#include <vector>

#include "history/open_store.hpp"

namespace ckptdb::engine {

class PinnedSnapshot;

/// A manifest that has been written and not yet published: a synced file in a folder, or the bytes
/// that are to be uploaded to a bucket.
using ManifestDraft = std::variant<Path, std::shared_ptr<const Bytes>>;

/// For a draft that is no file.
[[nodiscard]] inline const std::shared_ptr<const Bytes>& bytes_in(const ManifestDraft& draft) {
  return std::get<std::shared_ptr<const Bytes>>(draft);
}

/// `name` is how messages call a draft that is no file.
[[nodiscard]] std::unique_ptr<const Readable> open_draft(const ManifestDraft& draft,
                                                         const Path& name);

/// What a write is like. A folder has pins, so only a bucket's lease needs to be told which
/// segments the write shares.
struct LeaseTerms {
  const PinnedSnapshot* parent = nullptr;  ///< The write shares this snapshot's segments.
  bool shares_any = false;                 ///< The write may share any segment of the store.
  std::set<SegmentId> brings{};            ///< Segments that keep the names from another store.
  bool has_many_writers = false;
};

/// The lease as the store has it: a locked file in a folder, or an object in a bucket.
class LeaseHold {
 public:
  virtual ~LeaseHold() = default;

  [[nodiscard]] virtual LeaseId id() const = 0;
  /// False in a forked child, where the files belong to the parent process.
  [[nodiscard]] virtual bool is_this_process() const = 0;
  /// False if the parent was removed before the lease could protect it.
  [[nodiscard]] virtual bool keeps_parent() const { return true; }
  [[nodiscard]] virtual ManifestDraft write_manifest(ByteView header, ByteView body,
                                                     SnapshotId replaced) = 0;
  virtual void check_in_place() const {}
  /// `leaves_files`: some of the lease's segments may be garbage, which clean-up has to judge.
  virtual void release(bool leaves_files) noexcept = 0;
};

/// Tells clean-up to spare every file that is named after the lease. Unless keep_segments() is
/// called, those files are removed when the lease ends.
class Lease {
 public:
  explicit Lease(const OpenStore& store, const LeaseTerms& terms = {});
  /// Joins another Lease that was taken for many writers. Throws Conflict if the coordinator has
  /// released the lease.
  Lease(const OpenStore& store, LeaseId joined);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  [[nodiscard]] const OpenStore& store() const { return store_; }
  [[nodiscard]] const LeaseHold& hold() const { return *hold_; }
  [[nodiscard]] LeaseId id() const { return hold_->id(); }

  /// A name for a new segment. Safe for many threads.
  [[nodiscard]] SegmentId name_segment();

  /// Makes the names of the lease's segments durable, if it has any.
  void sync_segment_names() const;

  /// In a folder, writes, syncs and reads back a manifest under a temporary name. `replaced` is as
  /// in Layout::new_manifest().
  [[nodiscard]] ManifestDraft write_manifest(ByteView header, ByteView body,
                                             SnapshotId replaced = 0) {
    return hold_->write_manifest(header, body, replaced);
  }

  /// Throws Conflict if the store's path now leads to another folder, such as a copy, which lacks
  /// the segments that have been written.
  void check_in_place() const { hold_->check_in_place(); }

  /// Call this before the manifest is published, since it may then be there whatever fails. Unless
  /// mark_published() follows, clean-up judges the segments.
  void keep_segments() {
    segments_.clear();
    is_in_doubt_ = true;
  }
  void mark_published() { is_in_doubt_ = false; }

 private:
  const OpenStore& store_;
  std::unique_ptr<LeaseHold> hold_;
  std::mutex mutex_;
  std::vector<SegmentId> segments_;
  bool is_in_doubt_ = false;
};

}  // namespace ckptdb::engine
