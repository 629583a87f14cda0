#include "ckptdb/store.hpp"

#include "bucket/open_bucket.hpp"
#include "compact/compact.hpp"
#include "history/lookup.hpp"
#include "history/pinned_snapshot.hpp"
#include "history/refs.hpp"
#include "maintain/find.hpp"
#include "maintain/prune.hpp"
#include "maintain/repair.hpp"
#include "maintain/usage.hpp"
#include "maintain/verify.hpp"
#include "replicate/pushed_replica.hpp"
#include "replicate/replicate.hpp"
#include "write/async_save.hpp"
#include "write/joint_commit.hpp"
#include "write/parts.hpp"
#include "write/save.hpp"

namespace ckptdb {

using engine::RefKind;
using InOrder = engine::ChangeQueue::InOrder;

Store::Store(std::shared_ptr<const engine::OpenStore> store)
    : store_(std::move(store)), changes_(std::make_shared<engine::ChangeQueue>(store_)) {}

Store Store::open(const std::filesystem::path& path, const OpenOptions& options) {
  auto store = std::make_shared<const engine::OpenStore>(engine::open_store(path, options));
  if (options.mode == Mode::Append && options.cleans_up) {
    store->history->clean_up_if_due(*store);
  }
  return Store(std::move(store));
}

const std::filesystem::path& Store::path() const noexcept { return store_->layout.root(); }

StoreStats Store::stats() const { return store_->traffic->total(); }

SnapshotInfo Store::save(const Value& state, const SaveOptions& options) const {
  return save_and_open(state, options).info();
}

Snapshot Store::save_and_open(const Value& state, const SaveOptions& options) const {
  store_->check_writable();
  const InOrder in_order(*changes_);
  store_->history->clean_up_if_due(*store_);  // First, since this save may need the space.
  return Snapshot(engine::Save(state, options).run(*store_));
}

PendingSave Store::save_async(const Value& state, const SaveOptions& options,
                              const AsyncOptions& async) const {
  store_->check_writable();
  return PendingSave(engine::start_save(store_, *changes_, state, options, async));
}

void Store::flush() const { changes_->flush(); }

JointCommit Store::begin_commit(const SaveOptions& options) const {
  store_->check_writable();
  const InOrder in_order(*changes_);
  store_->history->clean_up_if_due(*store_);
  return JointCommit(std::make_unique<engine::CommitCoordinator>(*store_, options), changes_);
}

Bytes Store::write_part(std::span<const std::byte> ticket, std::span<const TensorPart> parts,
                        const Progress& progress) const {
  engine::Parts own({parts.begin(), parts.end()});
  return own.write(*store_, ticket, own.names(), progress);
}

Transaction Store::edit(const EditOptions& options) const {
  flush();
  return {store_, changes_, options};
}

std::optional<SnapshotInfo> Store::wait(const Ref& after, const WaitOptions& options) const {
  return engine::wait_for_head(*store_, after, options);
}

std::vector<SnapshotInfo> Store::snapshots(std::optional<std::string_view> branch) const {
  return engine::query_history(
      *store_, [&](const engine::History& history) { return history.described(branch); });
}

SnapshotInfo Store::find(const FindOptions& options) const {
  return engine::query_history(*store_, [&](const engine::History& history) {
    return engine::find_snapshot(history, options);
  });
}

Snapshot Store::snapshot(const Ref& ref) const {
  return Snapshot(engine::PinnedSnapshot::open(*store_, ref));
}

void Store::tag(const std::string& name, const Ref& ref) const {
  const InOrder in_order(*changes_);
  engine::set_ref(*store_, RefKind::Tag, name, ref, /*may_move=*/true);
}

void Store::untag(const std::string& name) const {
  const InOrder in_order(*changes_);
  engine::remove_ref(*store_, RefKind::Tag, name);
}

void Store::branch(const std::string& name, const Ref& ref, bool force) const {
  const InOrder in_order(*changes_);
  engine::set_ref(*store_, RefKind::Branch, name, ref, force);
}

BranchLock Store::lock_branch(const std::string& name) const {
  return BranchLock(store_->history->claim_branch(*store_, name));
}

std::map<std::string, SnapshotId> Store::branches() const { return engine::list_branches(*store_); }

void Store::delete_branch(const std::string& name) const {
  const InOrder in_order(*changes_);
  engine::remove_ref(*store_, RefKind::Branch, name);
}

void Store::annotate(const Ref& ref, const Properties& properties) const {
  const InOrder in_order(*changes_);
  engine::annotate(*store_, ref, properties);
}

std::vector<SnapshotId> Store::prune(const PruneOptions& options) const {
  const InOrder in_order(*changes_);
  return engine::prune(*store_, options);
}

void Store::delete_snapshot(const Ref& ref) const {
  const InOrder in_order(*changes_);
  engine::remove_snapshot(*store_, ref);
}

// These calls are long, and safe beside other writers, so they wait for the earlier changes and
// hold up no later change.

CompactReport Store::compact(const CompactOptions& options) const {
  flush();
  return engine::compact(*store_, options);
}

std::vector<CopiedSnapshot> Store::copy_to(const Store& destination,
                                           const CopyOptions& options) const {
  flush();
  destination.flush();
  return engine::copy_snapshots(*store_, *destination.store_, options);
}

PushReport Store::push_to(const Store& destination, const PushOptions& options) const {
  flush();
  destination.flush();
  return engine::push_snapshots(*engine::replica_of(*store_),
                                *engine::replica_of(*destination.store_), options);
}

std::vector<SnapshotId> Store::push(Bucket& bucket, std::span<const Ref> refs) const {
  flush();
  engine::PushedReplica destination(bucket, Mode::Append);
  return engine::push_snapshots(*engine::replica_of(*store_), destination,
                                {{refs.begin(), refs.end()}})
      .snapshots;
}

std::vector<SnapshotId> Store::pull(Bucket& bucket, std::span<const Ref> refs) const {
  flush();
  store_->check_writable();
  engine::PushedReplica source(bucket, Mode::Read);
  return engine::push_snapshots(source, *engine::replica_of(*store_), {{refs.begin(), refs.end()}})
      .snapshots;
}

Usage Store::usage(const UsageOptions& options) const {
  return engine::measure_usage(*store_, options);
}

VerifyReport Store::verify(const VerifyOptions& options) const {
  return engine::verify(*store_, options);
}

VerifyReport verify(const std::filesystem::path& store, const VerifyOptions& options,
                    const OpenOptions& open) {
  return engine::verify(engine::locate_store(store, open), options);
}

std::vector<std::string> repair(const std::filesystem::path& store, const OpenOptions& open,
                                const RepairOptions& options) {
  return engine::repair(store, open, options);
}

}  // namespace ckptdb
