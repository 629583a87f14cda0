#include "ckptdb/store.hpp"

#include "compact/compact.hpp"
#include "history/clean_up.hpp"
#include "history/lookup.hpp"
#include "history/open.hpp"
#include "history/pinned_snapshot.hpp"
#include "history/refs.hpp"
#include "history/store_lock.hpp"
#include "maintain/prune.hpp"
#include "maintain/repair.hpp"
#include "maintain/usage.hpp"
#include "maintain/verify.hpp"
#include "replicate/replicate.hpp"
#include "write/async_save.hpp"
#include "write/joint_commit.hpp"
#include "write/save.hpp"

namespace ckptdb {

using engine::RefKind;
using InOrder = engine::ChangeQueue::InOrder;

Store::Store(std::shared_ptr<const engine::StoreFolder> folder)
    : folder_(std::move(folder)), changes_(std::make_shared<engine::ChangeQueue>(folder_)) {}

Store Store::open(const std::filesystem::path& path, const OpenOptions& options) {
  auto folder = std::make_shared<const engine::StoreFolder>(engine::open_store(path, options));
  if (options.mode == Mode::Append && options.cleans_up) {
    engine::clean_up_if_due(*folder);
  }
  return Store(std::move(folder));
}

const std::filesystem::path& Store::path() const noexcept { return folder_->layout.root(); }

SnapshotInfo Store::save(const Value& state, const SaveOptions& options) const {
  return save_and_open(state, options).info();
}

Snapshot Store::save_and_open(const Value& state, const SaveOptions& options) const {
  folder_->check_writable();
  const InOrder in_order(*changes_);
  engine::clean_up_if_due(*folder_);  // First, since this save may need the space.
  return Snapshot(engine::Save(state, options).run(*folder_));
}

PendingSave Store::save_async(const Value& state, const SaveOptions& options,
                              const AsyncOptions& async) const {
  folder_->check_writable();
  return PendingSave(engine::start_save(folder_, *changes_, state, options, async));
}

void Store::flush() const { changes_->flush(); }

JointCommit Store::begin_commit(const SaveOptions& options) const {
  folder_->check_writable();
  const InOrder in_order(*changes_);
  engine::clean_up_if_due(*folder_);
  return JointCommit(std::make_unique<engine::CommitCoordinator>(*folder_, options), changes_);
}

Bytes Store::write_part(std::span<const std::byte> ticket, std::span<const TensorPart> parts,
                        const Progress& progress) const {
  return engine::write_part(*folder_, ticket, parts, progress);
}

Transaction Store::edit(const EditOptions& options) const {
  flush();
  return {folder_, changes_, options};
}

std::optional<SnapshotInfo> Store::wait(const Ref& after, const WaitOptions& options) const {
  return engine::wait_for_head(*folder_, after, options);
}

std::vector<SnapshotInfo> Store::snapshots(std::optional<std::string_view> branch) const {
  return engine::query_history(
      *folder_, [&](const engine::History& history) { return history.described(branch); });
}

Snapshot Store::snapshot(const Ref& ref) const {
  return Snapshot(engine::PinnedSnapshot::open(*folder_, ref));
}

void Store::tag(const std::string& name, const Ref& ref) const {
  const InOrder in_order(*changes_);
  engine::set_ref(*folder_, RefKind::Tag, name, ref, /*may_move=*/true);
}

void Store::untag(const std::string& name) const {
  const InOrder in_order(*changes_);
  engine::remove_ref(*folder_, RefKind::Tag, name);
}

void Store::branch(const std::string& name, const Ref& ref, bool force) const {
  const InOrder in_order(*changes_);
  engine::set_ref(*folder_, RefKind::Branch, name, ref, force);
}

BranchLock Store::lock_branch(const std::string& name) const {
  return BranchLock(
      std::make_shared<const engine::StoreLock>(engine::StoreLock::for_branch(*folder_, name)));
}

std::map<std::string, SnapshotId> Store::branches() const {
  return engine::list_branches(*folder_);
}

void Store::delete_branch(const std::string& name) const {
  const InOrder in_order(*changes_);
  engine::remove_ref(*folder_, RefKind::Branch, name);
}

void Store::annotate(const Ref& ref, const Properties& properties) const {
  const InOrder in_order(*changes_);
  engine::annotate(*folder_, ref, properties);
}

std::vector<SnapshotId> Store::prune(const PruneOptions& options) const {
  const InOrder in_order(*changes_);
  return engine::prune(*folder_, options);
}

void Store::delete_snapshot(const Ref& ref) const {
  const InOrder in_order(*changes_);
  engine::remove_snapshot(*folder_, ref);
}

// These calls are long, and safe beside other writers, so they wait for the earlier changes and
// hold up no later change.

CompactReport Store::compact(const CompactOptions& options) const {
  flush();
  return engine::compact(*folder_, options);
}

std::vector<CopiedSnapshot> Store::copy_to(const Store& destination,
                                           const CopyOptions& options) const {
  flush();
  destination.flush();
  return engine::copy_snapshots(*folder_, *destination.folder_, options);
}

std::vector<SnapshotId> Store::push(Bucket& bucket, std::span<const Ref> refs) const {
  flush();
  return engine::push(*folder_, bucket, refs);
}

std::vector<SnapshotId> Store::pull(Bucket& bucket, std::span<const Ref> refs) const {
  flush();
  return engine::pull(*folder_, bucket, refs);
}

Usage Store::usage(const UsageOptions& options) const {
  return engine::measure_usage(*folder_, options);
}

VerifyReport Store::verify(const VerifyOptions& options) const {
  return engine::verify(*folder_, options);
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
