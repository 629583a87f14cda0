#include "history/publish.hpp"

#include <algorithm>
#include <cerrno>
#include <random>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "history/store_folder.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {

bool means_disk_is_full(const Error& error) {
  return error.system_error() == ENOSPC || error.system_error() == EDQUOT;
}

void restore_reserve(const Layout& layout) {
  constexpr std::uint64_t kReserveBytes = 64 * kKiB;
  try {
    if (size_if_present(layout.reserve()) == kReserveBytes) {
      return;
    }
    // Noise, because a compressing file system would keep no space for zeros.
    std::vector<std::uint64_t> noise(kReserveBytes / sizeof(std::uint64_t));
    std::generate(noise.begin(), noise.end(), std::mt19937_64());
    remove_file(layout.reserve());
    create_file(layout.reserve(), layout.permissions()).write(0, std::as_bytes(std::span(noise)));
  } catch (const Error&) {
    return;
  }
}

bool write_catalog_from_reserve(const StoreFolder& store, const Catalog& catalog) {
  try {
    store.write_catalog(catalog);
    return true;
  } catch (const Error& error) {
    if (!means_disk_is_full(error)) {
      throw;
    }
  }
  remove_file(store.layout.reserve());
  remove_file(store.layout.index());
  store.write_catalog(catalog);
  restore_reserve(store.layout);  // Before anyone else can take the space.
  return false;
}

namespace {

/// Returns whether the index could be written. A full disk, say, must not fail a change for that.
template <typename Write>
bool attempt(const Write& write) {
  try {
    write();
    return true;
  } catch (const IndexUnusable&) {
    return false;
  } catch (const Error&) {
    return false;
  }
}

const StoreFolder& writable(const StoreFolder& store) {
  store.check_writable();
  return store;
}

}  // namespace

bool try_rebuild_index(const StoreFolder& store, const FileHistory& history) {
  const auto rebuild = [&] { IndexHistory::rebuild(store, history, store.open_catalog()); };
  if (attempt(rebuild)) {
    return true;
  }
  // This makes room on a full disk.
  try_remove_file(store.layout.index());
  if (attempt(rebuild)) {
    return true;
  }
  try_remove_file(store.layout.new_index());
  return false;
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
    roll_forward();
  }
  restore_reserve(store.layout);
}

/// New commits would count up to such a manifest, which would then pass for the latest.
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

void LockedHistory::query(const HistoryQuery& query) {
  if (!try_query(index_.get(), query)) {
    query(FileHistory(store_, roll_forward()));
  }
}

Catalog LockedHistory::read_catalog() const {
  try {
    return replay_catalog(store_, next_id_);
  } catch (const Error& error) {
    Refs refs;
    if (error.code() != ErrorCode::Corruption ||
        !try_query(index_.get(), [&](const History& index) { refs = index.refs(); })) {
      throw;
    }
    refuse_later_manifests();
    Catalog catalog = store_.advising_repair([&] { return store_.open_catalog().read(); });
    catalog.damaged.merge(read_damage_notes(store_.layout));
    catalog.refs = std::move(refs);
    for (; catalog.next_id < next_id_; ++catalog.next_id) {
      catalog.snapshots[catalog.next_id] = {};
    }
    return catalog;
  }
}

void LockedHistory::publish(const Path& new_manifest, SnapshotInfo& info, bool moves_branch) {
  info.id = next_id_;
  const Path manifest = store_.layout.manifest({info.id, 0});
  rename_without_replacing(new_manifest, manifest);
  try {
    sync_folder(store_.layout.snapshots());
  } catch (const Error&) {
    try_remove_file(manifest);
    throw;
  }
  ++next_id_;
  write_index([&](const IndexHistory& index, const CatalogFile& catalog) {
    index.record_commit(info, moves_branch, catalog);
  });
}

void LockedHistory::amend(const std::function<void(const FileHistory&, Catalog&)>& change) {
  const std::set<Extent> noted = read_damage_notes(store_.layout);
  const FileHistory before(store_, read_catalog());
  Catalog changed = before.catalog();
  change(FileHistory(store_, changed, index_.get()), changed);
  if (changed == before.catalog() && noted.empty()) {
    return;
  }
  if (!write_catalog_from_reserve(store_, changed)) {
    index_ = nullptr;
  }
  next_id_ = changed.next_id;
  const FileHistory after(store_, std::move(changed));
  write_index([&](const IndexHistory& index, const CatalogFile& catalog) {
    index.record_difference(before, after, catalog);
  });
  remove_damage_notes(store_.layout, noted);
}

Catalog LockedHistory::roll_forward() {
  // A writer may have died between a rename and its sync. Nothing may build on that until synced.
  sync_folder(store_.layout.snapshots());
  sync_folder(store_.layout.root());
  const FileHistory files(store_, read_catalog());
  next_id_ = files.next_id();
  index_ = nullptr;
  if (try_rebuild_index(store_, files)) {
    attempt([&] { index_ = std::make_unique<IndexHistory>(store_.layout); });
  }
  return files.catalog();
}

void LockedHistory::write_index(
    const std::function<void(const IndexHistory&, const CatalogFile&)>& change) {
  if (const auto behind = std::move(index_)) {
    attempt([&] {
      change(*behind, store_.open_catalog());
      index_ = std::make_unique<IndexHistory>(store_.layout);
    });
  }
}

}  // namespace ckptdb::engine
