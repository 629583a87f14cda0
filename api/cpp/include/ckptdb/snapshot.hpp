/// @file
/// Reading a snapshot, by copying or by mapping. A copy gives the bytes that were saved, or throws.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ckptdb/export.hpp"
#include "ckptdb/mapping.hpp"
#include "ckptdb/options.hpp"
#include "ckptdb/snapshot_info.hpp"
#include "ckptdb/value.hpp"

namespace ckptdb {

namespace engine {
class PinnedSnapshot;
class SnapshotTree;
}  // namespace engine

/// One immutable commit. Its files stay in place, whatever any process does to the store, until the
/// last copy of this handle and the last Mapping from it are destroyed. It follows a store that is
/// moved within its file system. Safe for many threads.
///
/// An unknown name throws NotFound. Every call that copies checks the pages that it touches, and
/// throws Corruption rather than give other bytes than were saved; its destination may then be
/// partly filled. The damage is recorded in the store, if the process may write there, and is then
/// never mapped or shared by a save.
class CKPTDB_API Snapshot {
 public:
  using Sink = std::function<void(std::span<const std::byte>)>;

  /// As it was when the snapshot was opened.
  [[nodiscard]] const SnapshotInfo& info() const noexcept;

  /// The names of the snapshot's tensors, sorted.
  [[nodiscard]] std::vector<std::string> names() const;

  /// Valid as long as the snapshot is pinned.
  [[nodiscard]] const TensorInfo& tensor(std::string_view name) const;

  /// The state tree, with a TensorInfo for each tensor. It reads no tensor data. Each link in it
  /// leads to a container or tagged value that comes earlier. Throws NotFound if nothing matches.
  [[nodiscard]] Value tree(const Selection& selection = {}) const;

  /// Copies slices into the caller's memory, on all cores, reading only the pages that they need.
  /// Throws OutOfRange or InvalidArgument, before it writes anything, if a request does not fit.
  /// Whole tensors may overlap as in load_into(); the memory for any other slice must not.
  void read(std::span<const ReadRequest> requests, const Progress& progress = {}) const;

  /// Copies one slice, row-major, into `out`, which must be exactly that long.
  void read(std::string_view name, const Slice& slice, std::span<std::byte> out) const;

  /// Throws what a read of these slices would, and copies nothing. A caller that checks first is
  /// not left with half of its memory filled.
  void check(std::span<const CheckRequest> requests, const Progress& progress = {}) const;
  /// The same for the tree, every tensor and every attachment.
  void check(const Progress& progress = {}) const;

  /// Gives `sink` a tensor's row-major bytes in order, in pieces of at most 32 MiB.
  void stream(std::string_view name, const Sink& sink) const;

  /// Fills the tensors of `state`, which are writable Memory, by name; its other values play no
  /// part. Throws InvalidArgument, before it writes anything, if a dtype or shape differs or if
  /// tensors that are tied in `state` differ in the snapshot. Tensors that overlap in any other
  /// way are compared afterwards, and throw InvalidArgument if one has overwritten another.
  LoadStatus load_into(const Value& state, const LoadIntoOptions& options = {}) const;

  /// The same, with an open snapshot of this store in place of `options.since`. That snapshot
  /// serves even after it has been pruned.
  LoadStatus load_into(const Value& state, const Snapshot& since,
                       const LoadIntoOptions& options = {}) const;

  /// As read(), for memory that holds the same slices of `since`, an open snapshot of this store.
  /// It reads only what differs, and takes the caller's word for what the memory holds. A tensor
  /// that `since` lacks, or has with another dtype or shape, is read whole.
  ///
  /// Everything is read and checked before anything is written, so a failure until then leaves the
  /// memory as it was. Pages past the store's private_memory_limit are not kept meanwhile, but read
  /// again. No other thread may use the memory once `options.once_checked` has been called.
  void update(std::span<const ReadRequest> requests, const Snapshot& since,
              const UpdateOptions& options = {}) const;

  /// The values that differ from those of `since`, which may be of any store, for each tensor under
  /// the root that has any, in order of name. It reads and checks both versions of each page that
  /// differs. Throws NotFound for an unknown root.
  [[nodiscard]] std::vector<TensorChange> changes(const Snapshot& since,
                                                  const ChangesOptions& options = {}) const;
  /// The same, for a ref in this snapshot's store. If that has been removed, every tensor is whole.
  [[nodiscard]] std::vector<TensorChange> changes(const Ref& since,
                                                  const ChangesOptions& options = {}) const;

  /// How this snapshot's tensors differ from the tensors of `other`, which may be of any store. It
  /// reads no tensor data, but for a tensor that the two have in different shards.
  [[nodiscard]] SnapshotDiff diff(const Snapshot& other) const;
  /// The same, for a ref in this snapshot's store.
  [[nodiscard]] SnapshotDiff diff(const Ref& other) const;

  /// Whether two tensors have the same dtype, shape and bits. It reads as diff() does.
  [[nodiscard]] bool hold_the_same(std::string_view name, std::string_view other) const;

  /// Maps tensors without copying them, and no two overlap. What is mapped is not checked unless
  /// `options` says so. Patched parts and short runs of scattered pages take private memory; past
  /// the store's private_memory_limit the call throws InvalidArgument.
  [[nodiscard]] std::vector<Mapping> map_all(std::span<const std::string> names,
                                             const MapOptions& options = {}) const;
  [[nodiscard]] Mapping map(std::string_view name, const MapOptions& options = {}) const;

  /// The names of the snapshot's attachments, sorted. Each is a relative path without "..".
  [[nodiscard]] std::vector<std::string> attachments() const;
  [[nodiscard]] Bytes attachment(std::string_view name) const;
  [[nodiscard]] std::uint64_t attachment_size(std::string_view name) const;
  void stream_attachment(std::string_view name, const Sink& sink) const;

  /// Makes `folder` a whole store of this one snapshot, as the head of main, with its attachments
  /// also as ordinary files. Tensor data is hard-linked, or copied where links are refused. The
  /// folder appears complete and durable, in place of any file or such store that was there.
  /// Throws Conflict for a folder that holds anything else.
  void link_to(const std::filesystem::path& folder) const;

 private:
  friend class Store;

  CKPTDB_HIDDEN explicit Snapshot(std::shared_ptr<const engine::PinnedSnapshot> pinned);

  std::shared_ptr<const engine::PinnedSnapshot> pinned_;
  std::shared_ptr<const engine::SnapshotTree> tree_;
};

}  // namespace ckptdb
