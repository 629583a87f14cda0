#pragma once

// The history as the files record it: the catalog, and then the log of manifests that were
// committed after the catalog. Lookups fall back on this history, writers build the next catalog
// from it, and verify and repair check the index against it.

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "format/manifest.hpp"
#include "history/history.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

/// Applies one commit to `catalog`: lists the snapshot, and moves the refs that the commit set.
void apply_commit(Catalog& catalog, ManifestId id, const Manifest& manifest);

/// The catalog with every later commit and note of damage applied. Needs no lock. Throws Corruption
/// if the manifest of such a commit is damaged, or is missing though a later manifest exists or
/// `known_next_id` is past it.
[[nodiscard]] Catalog replay_catalog(const StoreFolder& store, SnapshotId known_next_id = 0);

/// The History of a replayed catalog. Each snapshot is described on demand: from `index` if that
/// has the snapshot, and else from its manifest. For one thread.
class FileHistory final : public History {
 public:
  FileHistory(const StoreFolder& store, Catalog catalog,
              std::shared_ptr<const History> index = nullptr);

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  [[nodiscard]] std::vector<std::string> tags_of(SnapshotId id) const;

  [[nodiscard]] SnapshotId next_id() const override { return catalog_.next_id; }
  [[nodiscard]] std::optional<RefTarget> find_ref(std::string_view name) const override;
  [[nodiscard]] std::optional<HistoryEntry> find_snapshot(SnapshotId id) const override;
  [[nodiscard]] Refs refs() const override { return catalog_.refs; }
  [[nodiscard]] std::vector<HistoryEntry> snapshots() const override;

  [[nodiscard]] HistoryEntry describe(SnapshotId id, const CatalogEntry& listed) const;

 private:
  [[nodiscard]] std::optional<HistoryEntry> find_in_index(ManifestId id) const;
  [[nodiscard]] HistoryEntry read_manifest(ManifestId id) const;

  const StoreFolder& store_;
  Catalog catalog_;
  std::shared_ptr<const History> index_;
  std::map<SnapshotId, std::vector<std::string>> tags_;
};

}  // namespace ckptdb::engine
