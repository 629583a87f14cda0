#pragma once

// The interface for queries about a store's snapshots and refs. lookup.hpp chooses the
// implementation that answers.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckptdb/snapshot_info.hpp"
#include "format/catalog.hpp"

namespace ckptdb::engine {

struct HistoryEntry {
  SnapshotInfo info;  ///< With the snapshot's present tags and late properties.
  std::uint64_t generation = 0;
  bool is_described = true;  ///< If false, the manifest is damaged: `info` has just id and tags.

  [[nodiscard]] ManifestId manifest() const { return {info.id, generation}; }

  bool operator==(const HistoryEntry& other) const;
};

/// A store's snapshots and refs at one moment. FileHistory reads the files, which are
/// authoritative, and IndexHistory reads the index, which is a faster copy.
class History {
 public:
  History() = default;
  History(const History&) = delete;
  History& operator=(const History&) = delete;
  virtual ~History() = default;

  [[nodiscard]] virtual SnapshotId next_id() const = 0;
  [[nodiscard]] virtual std::optional<RefTarget> find_ref(std::string_view name) const = 0;
  [[nodiscard]] virtual std::optional<HistoryEntry> find_snapshot(SnapshotId id) const = 0;
  [[nodiscard]] virtual Refs refs() const = 0;
  /// Oldest first.
  [[nodiscard]] virtual std::vector<HistoryEntry> snapshots() const = 0;

  /// All snapshots, or only the snapshots saved on `branch`, except any whose manifest is too
  /// damaged to describe it. Oldest first. Throws NotFound for an unknown branch.
  [[nodiscard]] std::vector<SnapshotInfo> described(std::optional<std::string_view> branch) const;

  /// The id that `ref` means, whether or not there is such a snapshot. Throws NotFound for a name
  /// that is unknown, or a number that is no id.
  [[nodiscard]] SnapshotId id_of(const Ref& ref) const;

  /// Throws NotFound.
  [[nodiscard]] HistoryEntry resolve(const Ref& ref) const;

  /// Where the ref `name` points, if it exists. Throws Conflict if the ref is not of this `kind`.
  [[nodiscard]] std::optional<SnapshotId> target_of(std::string_view name, RefKind kind) const;
  /// As NameSuggester::suggestion(), among the names of the refs.
  [[nodiscard]] std::string suggest_ref(std::string_view mistyped,
                                        std::optional<RefKind> kind = std::nullopt) const;
};

[[nodiscard]] std::string_view noun_for(RefKind kind);

}  // namespace ckptdb::engine
