#include "history/publish.hpp"

#include <utility>

#include "core/fail.hpp"
#include "history/reserve.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {
namespace {

const StoreFolder& writable(const StoreFolder& store) {
  store.check_writable();
  return store;
}

Bytes header_of(const StoreFolder& store, const Commit& draft) {
  return encode_manifest_header(store.uuid, draft.info, draft.body.sections, draft.effects);
}

/// Sets the bytes written, which count the header and do not change its size. Returns the header.
Bytes finish_header(const StoreFolder& store, Commit& draft) {
  draft.info.bytes_written =
      draft.segment_bytes + header_of(store, draft).size() + draft.body.bytes.size();
  return header_of(store, draft);
}

}  // namespace

void publish(HistoryWriter& history, const Change& change) {
  const bool has_files = !change.segments.empty() || !change.manifests.empty();
  if (change.catalog && has_files) {
    // Reserve the ids and record the damage first. Otherwise a manifest from the next id on would
    // be a commit by itself, and a crash could leave a segment without the record of its damage.
    Catalog prepared = history.current().catalog();
    prepared.next_id = change.catalog->next_id;
    prepared.damaged.insert(change.catalog->damaged.begin(), change.catalog->damaged.end());
    history.replace_catalog(prepared);
  }
  if (change.lease != nullptr) {
    change.lease->keep_segments();
  }
  if (has_files) {
    history.add_files(change);
  }
  if (change.catalog) {
    history.replace_catalog(*change.catalog);
  }
  if (change.lease != nullptr) {
    change.lease->mark_published();
  }
}

Pin commit(Lease& lease, Commit draft) {
  const StoreFolder& store = lease.store();
  // The manifest is synced before the lock is taken, and written again only if it is revised.
  const Bytes header = finish_header(store, draft);
  const Path path = lease.write_manifest(header, draft.body);

  LockedHistory history(store);
  lease.check_in_place();
  const SnapshotId next_id = history.query([&](const History& before) {
    if (draft.revise) {
      draft.revise(before, draft);
    }
    return before.next_id();
  });
  if (header_of(store, draft) != header) {
    lease.write_manifest(finish_header(store, draft), draft.body);
  }
  draft.info.id = std::max(next_id, draft.lowest_id);
  if (draft.info.id > next_id) {
    Change skip{.catalog = history.current().catalog()};
    skip.catalog->next_id = draft.info.id;
    publish(history, skip);
  }
  Pin snapshot = PinnedSnapshot::open_unpublished(store, path, draft.info);
  publish(history, {.lease = &lease,
                    .manifests = {{{draft.info.id, 0}, path}},
                    .commit = &snapshot->manifest()});
  return snapshot;
}

void amend_catalog(const StoreFolder& store,
                   const std::function<void(const FileHistory&, Catalog&)>& change) {
  LockedHistory history(store);
  Change amended{.catalog = history.current().catalog()};
  change(history.current(), *amended.catalog);
  publish(history, amended);
}

LockedHistory::LockedHistory(const StoreFolder& store)
    : store_(writable(store)),
      lock_(StoreLock::exclusive(store)),
      index_(IndexHistory::open_if_current(store)) {
  const CatalogFile catalog = store.open_catalog();
  catalog.check_writable();
  if (index_) {
    next_id_ = index_->next_id();
    if (index_->stamp().catalog_change_time != catalog.change_time()) {
      refuse_later_manifests();
    }
  } else {
    rebuild_index();
  }
  restore_reserve(store.layout);
}

const FileHistory& LockedHistory::current() {
  if (!current_) {
    damage_notes_ = read_damage_notes(store_.layout);
    current_ = std::make_unique<FileHistory>(store_, read_catalog(), index_);
  }
  return *current_;
}

void LockedHistory::add_files(const Change& change) {
  if (change.commit != nullptr) {
    extend_log(change);
    return;
  }
  for (const auto& [id, path] : change.segments) {
    rename_over(path, store_.layout.segment(id));
  }
  if (!change.segments.empty()) {
    sync_folder(store_.layout.segments());
  }
  // Any file that has one of these names was left by a crash, and has never been listed.
  for (const auto& [id, path] : change.manifests) {
    rename_over(path, store_.layout.manifest(id));
  }
  if (!change.manifests.empty()) {
    sync_folder(store_.layout.snapshots());
  }
}

/// This rename is the commit. The catalog stays as it is, so the cost is the same for any history.
void LockedHistory::extend_log(const Change& change) {
  const ManifestId id = change.manifests.begin()->first;
  const Path path = store_.layout.manifest(id);
  rename_without_replacing(change.manifests.at(id), path);
  try {
    sync_folder(store_.layout.snapshots());
  } catch (const Error&) {
    try_remove_file(path);
    throw;
  }
  next_id_ = id.snapshot + 1;
  current_.reset();
  write_index([&](const IndexHistory& index, const CatalogFile& catalog) {
    index.record_commit(id.snapshot, *change.commit, catalog);
  });
}

/// Notes of damage move into the new catalog.
void LockedHistory::replace_catalog(const Catalog& catalog) {
  const FileHistory& before = current();
  if (catalog == before.catalog() && damage_notes_.empty()) {
    return;
  }
  if (!write_catalog_from_reserve(store_, catalog)) {
    index_ = nullptr;
  }
  next_id_ = catalog.next_id;
  auto after = std::make_unique<FileHistory>(store_, catalog, index_);
  write_index([&](const IndexHistory& index, const CatalogFile& file) {
    index.record_difference(before, *after, file);
  });
  // Notes that have come since are not in this catalog, so they stay for the next change.
  remove_damage_notes(store_.layout, std::exchange(damage_notes_, {}));
  current_ = std::move(after);
}

/// If a manifest in the log cannot be read, the index supplies what that commit did. With no index
/// to ask, the error stands.
Catalog LockedHistory::read_catalog() const {
  Catalog catalog;
  const auto error = corruption_in([&] { catalog = replay_catalog(store_, next_id_); });
  if (!error) {
    return catalog;
  }
  Refs refs = query_index_or_files(
      index_.get(), [&]() -> const History& { throw Error(*error); },
      [](const History& index) { return index.refs(); });
  refuse_later_manifests();
  catalog = store_.advising_repair([&] { return store_.open_catalog().read(); });
  catalog.damaged.merge(read_damage_notes(store_.layout));
  catalog.refs = std::move(refs);
  for (; catalog.next_id < next_id_; ++catalog.next_id) {
    catalog.snapshots[catalog.next_id] = {};
  }
  return catalog;
}

/// Returns the history as the files record it.
const FileHistory& LockedHistory::rebuild_index() {
  // A writer may have died between a rename and its sync. Sync before building on that rename.
  sync_folder(store_.layout.snapshots());
  sync_folder(store_.layout.root());
  damage_notes_ = read_damage_notes(store_.layout);
  current_ = std::make_unique<FileHistory>(store_, read_catalog());
  next_id_ = current_->next_id();
  index_ = nullptr;
  if (IndexHistory::try_rebuild(store_, *current_)) {
    try_writing_index([&] { index_ = std::make_shared<IndexHistory>(store_.layout); });
  }
  return *current_;
}

/// Throws for a manifest past the end of the log, which would later pass for the latest commit.
void LockedHistory::refuse_later_manifests() const {
  for (const std::string& name : list_folder(store_.layout.snapshots())) {
    if (const auto id = parse_manifest_name(name); id && id->snapshot >= next_id_) {
      fail(ErrorCode::Corruption,
           "{} has files of two histories, as when a backup is copied over a store: one ends "
           "before snapshot {}, and the other has a snapshot {}; {}",
           quote(store_.layout.root().native()), next_id_, id->snapshot, store_.advise_repair());
    }
  }
}

void LockedHistory::write_index(
    const std::function<void(const IndexHistory&, const CatalogFile&)>& change) {
  const bool is_current = index_ && try_writing_index([&] {
                            change(*index_, store_.open_catalog());
                            index_ = std::make_shared<IndexHistory>(store_.layout);
                          });
  index_ = is_current ? index_ : nullptr;
}

}  // namespace ckptdb::engine
