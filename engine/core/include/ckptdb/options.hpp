/// @file
/// The options and results of opening, saving, editing and reading. Every option has a default.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ckptdb/object_store.hpp"
#include "ckptdb/properties.hpp"
#include "ckptdb/snapshot_info.hpp"
#include "ckptdb/tensor.hpp"
#include "ckptdb/value.hpp"

namespace ckptdb {

/// Told the bytes done and the bytes in all, about twenty times a second and always on the thread
/// that made the call. If it throws, the call stops, publishes nothing and passes the exception on.
using Progress = std::function<void(std::uint64_t done, std::uint64_t total)>;

enum class Mode : std::uint8_t {
  Read,    ///< The store must exist. Needs no write permission and changes nothing.
  Append,  ///< Also writes, and creates the store in a missing or empty folder.
};

struct OpenOptions {
  Mode mode = Mode::Read;
  /// For each save or read. 0 means one for each core that the container allows, and for a read
  /// or a large save on several cores at least eight, divided by the ranks on the machine.
  unsigned threads = 0;
  /// How long a change waits for the store's lock, or in a bucket goes on trying while other
  /// writers overtake it, before it fails with ETIMEDOUT.
  std::chrono::milliseconds lock_timeout = std::chrono::minutes(5);
  /// Called often during such a wait, a wait for an asynchronous save, and Store::wait(), on the
  /// waiting thread. It may throw to give up.
  std::function<void()> while_waiting{};
  /// The bytes that one call which maps tensors may take for what it has to copy: patched, packed
  /// and scattered pages. It also bounds what Snapshot::update() keeps until it writes. If unset,
  /// half of this rank's part of the container's memory.
  std::optional<std::uint64_t> private_memory_limit{};
  /// The bytes that asynchronous saves may hold between them. If unset, one copy of the state, or
  /// half of the memory that is free if that is less.
  std::optional<std::uint64_t> staging_budget{};
  /// How many asynchronous saves may be unfinished before the next waits. At least one may.
  unsigned saves_in_flight = 2;
  /// Whether opening to append reclaims the space that is due, under the store's lock. If not, the
  /// first save does, so a process that may never save holds up no other.
  bool cleans_up = true;
  /// Gives the objects at a URL, such as "s3://runs/gpt2", and is called once as the store opens.
  /// If it is unset, a URL throws InvalidArgument.
  std::function<std::shared_ptr<ObjectStore>(const std::string& url)> connect{};
  /// The folder where a bucket's pages are cached, which processes may share. If empty,
  /// $CKPTDB_CACHE, or else ckptdb/pages in the user's cache folder.
  std::filesystem::path cache{};
  /// The bytes of disk that the cache may take. If unset, 64 GiB or half of the room that it has on
  /// its disk, whichever is less.
  std::optional<std::uint64_t> cache_limit{};
};

/// What an open store has moved to and from its bucket, or the segments and manifests of its
/// folder. Neither a mapping of a folder nor a read from a bucket's cache counts.
struct StoreStats {
  std::uint64_t bytes_read = 0;
  std::uint64_t bytes_written = 0;
  std::uint64_t requests = 0;  ///< Calls of the ObjectStore, or reads and writes of files.
};

enum class Encoding : std::uint8_t {
  Auto,  ///< A page in which little has changed is kept as a patch, and any other raw.
  Raw,   ///< Every page can be mapped without a copy.
  /// As Auto, but a page that is written whole is compressed. Mapping it takes a copy.
  Packed,
};

/// Files kept with a snapshot, by relative path. Each is a one-dimensional UInt8 tensor.
using Attachments = std::map<std::string, Tensor, std::less<>>;

struct SaveOptions {
  std::optional<std::int64_t> step{};
  Properties properties{};
  /// Added to the parent's intact attachments, in place of any of the same names. If this is set
  /// but empty, the snapshot has no attachments.
  std::optional<Attachments> attachments{};
  /// Set in the same commit. A tag that exists moves.
  std::optional<std::string> tag{};
  std::string branch{kMainBranch};
  /// What to share pages with. If unset: the branch's head, or for a new branch the head of main.
  std::optional<Ref> parent{};
  Encoding encoding = Encoding::Auto;
  bool full = false;  ///< Share no page, not even between equal tensors.
  Progress progress{};
  /// Globs, as in Selection, over the parent's attachments that are not carried on.
  std::vector<std::string> drop_attachments{};
  /// Called on the committing thread once the snapshot is durable, while the save still has it
  /// open. If it throws, so does the save, and the snapshot stays.
  std::function<void(const SnapshotInfo&)> once_durable{};
};

struct AsyncOptions {
  /// Called on the calling thread once the state has been read. If it throws, so does the call,
  /// and nothing is committed.
  std::function<void()> once_captured{};
  /// The caller's word that it will ask for the result, so a failure is reported nowhere else.
  bool is_watched = false;
  /// Called on the calling thread once all but the Memory::late tensors have been read, unless the
  /// staging budget has no room for them.
  std::function<void()> once_only_late_is_left{};
  /// Called on the writing thread just before the commit. If it throws, the save fails.
  std::function<void()> before_publishing{};
};

struct EditOptions {
  /// What to start from. If unset: the head of `branch`, or for a new branch the head of main, or
  /// if main has no head an empty dict.
  std::optional<Ref> ref{};
  /// Where commits go: a branch whose head is `ref`, or a new branch. If unset, the branch that
  /// `ref` names or is the head of.
  std::optional<std::string> branch{};
  /// The private memory that the edit's mappings may keep after a commit, in bytes. No more than a
  /// quarter of this rank's part of the container's memory is kept in any case.
  std::uint64_t private_memory_budget = std::uint64_t{1} << 30U;
};

struct CommitOptions {
  std::optional<std::int64_t> step{};  ///< If unset, the step stays as it was.
  std::optional<std::string> tag{};    ///< Set in the same commit. A tag that exists moves.
  Encoding encoding = Encoding::Auto;
  Progress progress{};
};

struct WaitOptions {
  std::string branch{kMainBranch};
  std::optional<std::chrono::duration<double>> timeout{};  ///< If unset, there is no limit.
};

/// How the tensors of one snapshot differ from those of another. Names are sorted.
struct SnapshotDiff {
  std::vector<std::string> added{};    ///< Only this snapshot has these tensors.
  std::vector<std::string> removed{};  ///< Only the other snapshot has these tensors.
  std::vector<std::string> changed{};  ///< In dtype, shape or bits.
};

/// A part of a state tree.
struct Selection {
  /// The name of the node to start from. Empty means the whole tree.
  std::string root{};
  /// Globs (`*`, `?`, `[...]`; `*` crosses `/`) over names, whole or relative to `root`. A match
  /// keeps a node and all below it. Around the matches, a list keeps its length with `gap` in the
  /// gaps and a tagged value loses its tag. No globs means everything.
  std::vector<std::string> include{};
  Value gap{};  ///< A scalar, tagged or not.
};

struct LoadIntoOptions {
  std::string root{};  ///< The name in the snapshot that the caller's tree corresponds to.
  /// Refuse, with NotFound, if any name is missing or unexpected. If false, only if none matches.
  bool strict = true;
  /// The snapshot that the caller's tensors hold now. Only what differs from it is read, or
  /// everything if it has been removed. An id is taken on the caller's word. A name may have moved,
  /// so the tensors are hashed to see what they really hold.
  std::optional<Ref> since{};
  Progress progress{};
};

/// Names are relative to the root that was asked for.
struct LoadStatus {
  std::vector<std::string> missing{};     ///< Tensors that only the caller has.
  std::vector<std::string> unexpected{};  ///< Tensors that only the snapshot has.
};

/// Asks for a slice of the tensor `name`. `into` is writable Memory of the tensor's dtype, whose
/// shape is the length of each range and then the remaining dimensions.
struct ReadRequest {
  std::string name;
  Tensor into;
  Slice slice{};
};

struct UpdateOptions {
  /// Called on the calling thread once everything has been read and checked. If it throws, so does
  /// the call, and nothing is written.
  std::function<void()> once_checked{};
  Progress progress{};  ///< Reports the reading. The writing cannot be stopped.
};

struct ChangesOptions {
  std::string root{"model"};  ///< The node whose tensors are compared. Empty means the whole tree.
  Progress progress{};
};

/// What turns an earlier version of a tensor into the present one.
struct TensorChange {
  std::string name{};  ///< Relative to the root that was asked for.
  TensorInfo info{};
  /// The row-major positions of the items whose bits differ, rising. Unset if `values` is the whole
  /// tensor, because it is new, has another dtype, shape or shards, or differs in most items.
  std::optional<std::vector<std::uint64_t>> indices{};
  Bytes values{};  ///< The items at those positions, little-endian.
};

/// Names a slice of the tensor `name`, by default all of it.
struct CheckRequest {
  std::string name;
  Slice slice{};
  /// The tensor's bytes as Snapshot::map() gave them, if it has. They are then paged in and hashed
  /// where they lie, which is quicker, and only a page that fails that is read.
  std::span<const std::byte> mapped{};
};

struct MapOptions {
  bool verify = false;  ///< Read and check every page first.
  Progress progress{};
};

}  // namespace ckptdb
