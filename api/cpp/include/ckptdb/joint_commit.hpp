/// @file
/// A commit in parts, which several processes write. Readers see none of the parts until the
/// commit's coordinator publishes them all.
#pragma once

#include <memory>
#include <span>

#include "ckptdb/export.hpp"
#include "ckptdb/part.hpp"
#include "ckptdb/snapshot_info.hpp"
#include "ckptdb/value.hpp"

namespace ckptdb {

namespace engine {
class ChangeQueue;
class CommitCoordinator;
}  // namespace engine

/// A commit in parts, from Store::begin_commit(). Its coordinator hands the ticket to each writer,
/// which calls Store::write_part() and hands a receipt back. How those bytes travel is up to the
/// caller.
///
/// While the commit lives, no prune or compaction removes what the parts have written or shared. If
/// it ends unpublished, or its process dies, the next save reclaims the parts. For one thread at a
/// time. It may outlive its store.
class CKPTDB_API JointCommit {
 public:
  JointCommit(JointCommit&& other) noexcept;
  JointCommit& operator=(JointCommit&& other) noexcept;
  ~JointCommit();

  /// Throws InvalidArgument once the commit has ended.
  [[nodiscard]] Bytes ticket() const;

  /// Commits `state`, atomically and durably. A TensorInfo in `state` stands for the parts that
  /// have its `name`, and two with one name are tied. A Tensor in `state` is written now.
  ///
  /// Throws InvalidArgument unless every receipt is of this commit, every part has a tensor, and
  /// the parts tile each tensor; and Corruption if a file that they need is not there. Whatever
  /// happens, the commit has then ended.
  SnapshotInfo publish(const Value& state, std::span<const Bytes> receipts);

 private:
  friend class Store;
  CKPTDB_HIDDEN JointCommit(std::unique_ptr<engine::CommitCoordinator> save,
                            std::shared_ptr<engine::ChangeQueue> changes);

  CKPTDB_HIDDEN void check_running() const;

  std::unique_ptr<engine::CommitCoordinator> save_;
  std::shared_ptr<engine::ChangeQueue> changes_;
};

/// A 128-bit hash of all of a tensor's row-major bytes, by which processes can tell whether their
/// copies are equal, and so need only one writer. It is not stored, and may change between
/// versions.
[[nodiscard]] CKPTDB_API Bytes digest_of(const Tensor& tensor);

}  // namespace ckptdb
