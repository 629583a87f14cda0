/// @file
/// Opening a store, and every call that lists or changes its snapshots and refs. Every change is
/// atomic, and durable when its call returns.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ckptdb/bucket.hpp"
#include "ckptdb/export.hpp"
#include "ckptdb/joint_commit.hpp"
#include "ckptdb/maintenance.hpp"
#include "ckptdb/options.hpp"
#include "ckptdb/pending_save.hpp"
#include "ckptdb/snapshot.hpp"
#include "ckptdb/snapshot_info.hpp"
#include "ckptdb/transaction.hpp"
#include "ckptdb/value.hpp"

namespace ckptdb {

namespace engine {
class ChangeQueue;
struct OpenStore;
}  // namespace engine

/// A claim on a branch, from Store::lock_branch(). The claim lasts until its last copy is destroyed
/// or its process ends, and a forked child does not have it. It may outlive its store.
class BranchLock {
  friend class Store;

  explicit BranchLock(std::shared_ptr<const void> lock) : lock_(std::move(lock)) {}

  std::shared_ptr<const void> lock_;
};

/// The snapshots in a folder or a bucket. Any number of threads and processes may read and write it
/// at once, and each call sees every commit that returned before it began. It holds no descriptor
/// between calls.
///
/// A change to a store that is open for reading throws InvalidArgument. An unknown ref throws
/// NotFound. Tags and branches share one namespace, so using a tag's name for a branch, or the
/// reverse, throws Conflict.
///
/// The changes that are made through one store, its copies and its transactions take effect in the
/// order of their calls. Compaction, copies, pushes and pulls wait for earlier changes, and let
/// later changes run beside them. A callback may make a change of its own.
class CKPTDB_API Store {
 public:
  /// For reading, throws Storage (ENOENT) if `path` is missing and NotFound if it is no store. For
  /// appending, throws InvalidArgument if it is no store and holds files that are not hidden.
  /// Throws Unsupported for a store that needs a later version of ckptdb. A leading `~` in any path
  /// is expanded. A URL names a store in a bucket, and needs OpenOptions::connect. Appending to a
  /// bucket that ignores put-if-absent throws Unsupported.
  [[nodiscard]] static Store open(const std::filesystem::path& path,
                                  const OpenOptions& options = {});

  /// The store's folder, as an absolute path, or its URL.
  [[nodiscard]] const std::filesystem::path& path() const noexcept;

  /// The sums for this store, its copies and all that was opened from them.
  [[nodiscard]] StoreStats stats() const;

  /// Commits `state`, writing only what its parent lacks. Tensors that view the same
  /// memory in the same way are saved as tied. Nothing may change them until this returns; a change
  /// that is noticed throws Conflict. Throws InvalidArgument or Unsupported, before it writes
  /// anything, for a state or options that a snapshot cannot hold.
  SnapshotInfo save(const Value& state, const SaveOptions& options = {}) const;

  /// As save(), but it gives the new snapshot open, before any prune could remove it.
  [[nodiscard]] Snapshot save_and_open(const Value& state, const SaveOptions& options = {}) const;

  /// As save(), but it returns once it has copied the pages that have changed, after which the
  /// state may change or go. It waits for as long as OpenOptions::staging_budget and
  /// saves_in_flight require. `options.progress` follows only the copying.
  ///
  /// A failure that nobody has got from its PendingSave is thrown by the next change, which then
  /// does nothing else. The last copy of the store waits for every save, and so does exit(), which
  /// prints any such failure and ends the process with status 1.
  PendingSave save_async(const Value& state, const SaveOptions& options = {},
                         const AsyncOptions& async = {}) const;

  /// Waits for the asynchronous saves, and throws the first failure that has not been seen.
  void flush() const;

  /// Begins a commit that several processes will write. The options' attachments must stay valid
  /// until it is published.
  [[nodiscard]] JointCommit begin_commit(const SaveOptions& options = {}) const;

  /// Makes the parts durable, writing only what the commit's parent lacks, and returns a receipt
  /// for JointCommit::publish(). Nothing may change them until this returns. It takes no lock on
  /// the store, and so also works on a store that is open for reading. Throws InvalidArgument for
  /// the ticket of another store, and Conflict if the commit has ended.
  [[nodiscard]] Bytes write_part(std::span<const std::byte> ticket,
                                 std::span<const TensorPart> parts,
                                 const Progress& progress = {}) const;

  /// Begins to change a snapshot in place. Throws Conflict if the snapshot is not the head of its
  /// branch, unless the options name a new branch.
  [[nodiscard]] Transaction edit(const EditOptions& options = {}) const;

  /// Waits until the branch has a head whose id is above that of `after`, or has been rolled back
  /// from it, and returns the head, or nothing at the timeout. Neither the branch nor a snapshot
  /// with that id has to exist, so 0 waits for any head. It notices a commit within about 50 ms, or
  /// in a bucket half a second.
  [[nodiscard]] std::optional<SnapshotInfo> wait(const Ref& after,
                                                 const WaitOptions& options = {}) const;

  /// All the snapshots, or the snapshots that were saved on one branch, oldest first.
  [[nodiscard]] std::vector<SnapshotInfo> snapshots(
      std::optional<std::string_view> branch = std::nullopt) const;

  /// Throws NotFound if no snapshot fits the options.
  [[nodiscard]] SnapshotInfo find(const FindOptions& options) const;

  [[nodiscard]] Snapshot snapshot(const Ref& ref = {}) const;

  /// Sets a tag, or moves it.
  void tag(const std::string& name, const Ref& ref = {}) const;
  void untag(const std::string& name) const;

  /// Starts a branch at `ref`. If the branch exists, throws Conflict, or with `force` moves it.
  void branch(const std::string& name, const Ref& ref = {}, bool force = false) const;

  /// Keeps a second job off a branch, which need not exist. Throws Conflict while any process holds
  /// such a lock on the branch, this process included. The lock is advisory: saves take no notice
  /// of it.
  ///
  /// A bucket has no locks, so there this never throws Conflict. Instead, while the claim lasts, a
  /// change through this store that would move the branch throws Conflict if another has moved it
  /// since the last call of lock_branch().
  [[nodiscard]] BranchLock lock_branch(const std::string& name) const;

  /// Each branch's head.
  [[nodiscard]] std::map<std::string, SnapshotId> branches() const;

  /// Removes the branch's name. Its snapshots stay until they are pruned or deleted.
  void delete_branch(const std::string& name) const;

  /// Adds properties to a snapshot, in place of any of the same names.
  void annotate(const Ref& ref, const Properties& properties) const;

  /// Removes the snapshots that no rule keeps, and returns their ids. The last sound snapshot on a
  /// branch stays in any case. Space comes back at once, or for a pinned snapshot at the first save
  /// or prune after the pin is released. In a bucket it comes back at the first prune after the
  /// grace, and a read that needs it then throws NotFound. It works on a full disk. Throws
  /// InvalidArgument if there is no rule, NotFound if no snapshot has the property to rank by, and
  /// Corruption, after the removal, if damage keeps space from coming back.
  std::vector<SnapshotId> prune(const PruneOptions& options) const;

  /// Removes one snapshot, as prune() does. Throws Conflict if a branch or tag points to it.
  void delete_snapshot(const Ref& ref) const;

  /// Makes heads and tags raw and contiguous, turns the other snapshots into compressed
  /// differences, stores equal pages once and frees dead bytes. No snapshot's content changes, but
  /// for `options.drop`. It works in steps, each checked and then atomic, so it may be stopped at
  /// any moment, and readers and writers carry on beside it. It waits for another compaction, or a
  /// copy into this store, to end. It leaves a damaged snapshot as it is, and throws Corruption
  /// once the others are done. A dry run lists the damage that it meets in its report.
  CompactReport compact(const CompactOptions& options = {}) const;

  /// Copies snapshots as they are at the call, oldest first and each atomically, with their tags
  /// and properties. It writes only what `destination` lacks, and waits as compact() does. A copy
  /// keeps its id if the destination has not reached it. A branch there moves to a copy unless its
  /// head is newer. Throws Conflict, before it writes anything, if a name is a tag in one store and
  /// a branch in the other, and Corruption, once the others are done, if a snapshot is damaged.
  std::vector<CopiedSnapshot> copy_to(const Store& destination,
                                      const CopyOptions& options = {}) const;

  /// Gives `destination` the snapshots that it lacks, with their ids, refs and properties. It moves
  /// only missing segments, checks them, publishes last and removes nothing, so it may be stopped
  /// at any moment and run again. It waits as compact() does. Throws Conflict, before it changes
  /// anything, if the two histories have diverged. A branch that has been rolled back is rolled
  /// back there too. To pull from a store, push from it.
  PushReport push_to(const Store& destination, const PushOptions& options = {}) const;

  /// As push_to(), to a place that has no put-if-absent, and returns the ids. Throws
  /// InvalidArgument if the bucket holds something else. A push that another overtakes throws
  /// Conflict, and leaves the other's snapshots whole.
  std::vector<SnapshotId> push(Bucket& bucket, std::span<const Ref> refs = {}) const;

  /// The same from `bucket` into this store. Throws NotFound if nothing
  /// was pushed there.
  std::vector<SnapshotId> pull(Bucket& bucket, std::span<const Ref> refs = {}) const;

  /// Where the bytes go. It reads every page table and no page. Throws Corruption if it meets
  /// damage.
  [[nodiscard]] Usage usage(const UsageOptions& options = {}) const;

  /// Checks every page and manifest, and the index against the files. Like any read, it records
  /// the damaged pages, so that the next save writes them afresh.
  [[nodiscard]] VerifyReport verify(const VerifyOptions& options = {}) const;

 private:
  friend class BindingAccess;

  CKPTDB_HIDDEN explicit Store(std::shared_ptr<const engine::OpenStore> store);

  std::shared_ptr<const engine::OpenStore> store_;
  std::shared_ptr<engine::ChangeQueue> changes_;
};

/// As Store::verify(), but it first mends nothing, creates nothing, and needs no sound catalog.
[[nodiscard]] CKPTDB_API VerifyReport verify(const std::filesystem::path& store,
                                             const VerifyOptions& options = {},
                                             const OpenOptions& open = {});

/// Rebuilds the index from the files, mends the catalog or a bucket's log if that is damaged or has
/// a branch on a manifest that cannot be read, and then verifies the store. It removes no other
/// file, and is safe beside readers and writers. Returns what is lost or still wrong. Throws
/// NotFound if the path is no store.
CKPTDB_API std::vector<std::string> repair(const std::filesystem::path& store,
                                           const OpenOptions& open = {},
                                           const RepairOptions& options = {});

}  // namespace ckptdb
