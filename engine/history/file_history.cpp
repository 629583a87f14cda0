#include "history/file_history.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "history/index_file.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {
namespace {

void replay_log(const StoreFolder& store, Catalog& catalog, SnapshotId known_next_id) {
  SnapshotId end = known_next_id;
  for (const std::string& name : list_folder(store.layout.snapshots())) {
    if (const auto id = parse_manifest_name(name)) {
      end = std::max(end, id->snapshot + 1);
    }
  }
  while (catalog.next_id < end) {
    const ManifestId id{catalog.next_id, 0};
    const Manifest manifest = store.open_manifest(id);
    if (manifest.store() != catalog.store) {
      fail(ErrorCode::Corruption, "{} belongs to another store",
           quote(manifest.file().path().native()));
    }
    apply_commit(catalog, id, manifest);
  }
}

bool follow_to_later_generation(const StoreFolder& store, SnapshotId id,
                                std::uint64_t& generation) {
  Catalog now;
  succeeds_undamaged([&] { now = store.open_catalog().read(); });
  const auto listed = now.snapshots.find(id);
  if (listed == now.snapshots.end() || listed->second.generation <= generation) {
    return false;
  }
  generation = listed->second.generation;
  return true;
}

}  // namespace

void apply_commit(Catalog& catalog, ManifestId id, const Manifest& manifest) {
  const SnapshotInfo& summary = manifest.summary();
  catalog.snapshots[id.snapshot] = {.generation = id.generation};
  if (manifest.effects().moves_branch) {
    catalog.refs[summary.branch] = {RefKind::Branch, id.snapshot};
  }
  for (const std::string& tag : summary.tags) {
    catalog.refs[tag] = {RefKind::Tag, id.snapshot};
  }
  catalog.next_id = id.snapshot + 1;
}

Catalog replay_catalog(const StoreFolder& store, SnapshotId known_next_id) {
  while (true) {
    std::set<Extent> noted = read_damage_notes(store.layout);
    const CatalogFile file = store.open_catalog();
    Catalog catalog;
    const auto error = corruption_in([&] {
      catalog = file.read();
      catalog.damaged.merge(noted);
      replay_log(store, catalog, known_next_id);
    });
    if (!file.is_current()) {
      continue;  // The writer that replaced the catalog may have removed manifests of the old log.
    }
    if (error) {
      fail(error->code(), "{}; {}", error->what(), store.advise_repair());
    }
    return catalog;
  }
}

FileHistory::FileHistory(const StoreFolder& store, Catalog catalog,
                         std::shared_ptr<const History> index)
    : store_(store), catalog_(std::move(catalog)), index_(std::move(index)) {
  for (const auto& [name, target] : catalog_.refs) {
    if (target.kind == RefKind::Tag) {
      tags_[target.snapshot].push_back(name);
    }
  }
}

std::vector<std::string> FileHistory::tags_of(SnapshotId id) const {
  const auto found = tags_.find(id);
  return found == tags_.end() ? std::vector<std::string>() : found->second;
}

std::optional<RefTarget> FileHistory::find_ref(std::string_view name) const {
  const auto found = catalog_.refs.find(name);
  return found == catalog_.refs.end() ? std::nullopt : std::optional(found->second);
}

std::optional<HistoryEntry> FileHistory::find_snapshot(SnapshotId id) const {
  const auto found = catalog_.snapshots.find(id);
  return found == catalog_.snapshots.end() ? std::nullopt
                                           : std::optional(describe(id, found->second));
}

std::vector<HistoryEntry> FileHistory::snapshots() const {
  std::vector<HistoryEntry> entries;
  for (const auto& [id, listed] : catalog_.snapshots) {
    entries.push_back(describe(id, listed));
  }
  return entries;
}

std::optional<HistoryEntry> FileHistory::find_in_index(ManifestId id) const {
  try {
    auto entry = index_ != nullptr ? index_->find_snapshot(id.snapshot) : std::nullopt;
    return entry && entry->is_described && entry->manifest() == id ? std::move(entry)
                                                                   : std::nullopt;
  } catch (const IndexUnusable&) {
    return std::nullopt;
  }
}

HistoryEntry FileHistory::read_manifest(ManifestId id) const {
  HistoryEntry entry{.info = {}, .generation = id.generation};
  // Without the lock, compaction may have replaced the manifest since the catalog was read.
  do {
    entry.is_described = succeeds_undamaged([&] {
      entry.info = store_.open_manifest({id.snapshot, entry.generation}).summary();
    });
  } while (!entry.is_described &&
           follow_to_later_generation(store_, id.snapshot, entry.generation));
  return entry;
}

HistoryEntry FileHistory::describe(SnapshotId id, const CatalogEntry& listed) const {
  auto indexed = find_in_index({id, listed.generation});
  HistoryEntry entry = indexed ? std::move(*indexed) : read_manifest({id, listed.generation});
  entry.info.id = id;
  entry.info.tags = tags_of(id);
  for (const auto& [name, value] : listed.late_properties) {
    entry.info.properties[name] = value;
  }
  return entry;
}

}  // namespace ckptdb::engine
