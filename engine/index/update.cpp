#include "index/update.hpp"

#include <utility>

#include "index/index_history.hpp"
#include "index/reserve.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {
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

void rebuild_index(const StoreFolder& store, const FileHistory& history) {
  const Layout& layout = store.layout;
  const Hash catalog = store.open_catalog().fingerprint();
  remove_file(layout.new_index());
  LmdbTransaction::write(layout.new_index(), [&](LmdbTransaction& transaction) {
    index_difference(transaction, FileHistory(store, {}), history, catalog);
  });
  rename_over(layout.new_index(), layout.index());
}

}  // namespace

bool try_rebuild_index(const StoreFolder& store, const FileHistory& history) {
  const auto rebuild = [&] { rebuild_index(store, history); };
  if (attempt(rebuild)) {
    return true;
  }
  // This makes room, but only as a second resort: a crash now would make verify report it lost.
  try_remove_file(store.layout.index());
  if (attempt(rebuild)) {
    return true;
  }
  try_remove_file(store.layout.new_index());
  return false;
}

Update::Update(const StoreFolder& store)
    : store_(writable(store)),
      lock_(StoreLock::exclusive(store)),
      index_is_current_(
          try_query_index(store, [&](const History& index) { next_id_ = index.next_id(); })) {
  store.open_catalog().check_writable();
  if (!index_is_current_) {
    roll_forward();
  }
  restore_reserve(store.layout);
}

void Update::query(const HistoryQuery& query) {
  if (!index_is_current_ || !try_query_index(store_, query)) {
    query(FileHistory(store_, roll_forward()));
  }
}

void Update::publish(const Path& new_manifest, SnapshotInfo& info, bool moves_branch) {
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
  write_index([&](LmdbTransaction& transaction, const Hash& catalog) {
    index_commit(transaction, info, moves_branch, catalog);
  });
}

void Update::amend(const std::function<void(const FileHistory&, Catalog&)>& change) {
  const FileHistory before(store_, read_catalog());
  Catalog changed = before.catalog();
  change(before, changed);
  if (changed == before.catalog()) {
    return;
  }
  index_is_current_ = write_catalog_from_reserve(store_, changed) && index_is_current_;
  next_id_ = changed.next_id;
  const FileHistory after(store_, std::move(changed));
  write_index([&](LmdbTransaction& transaction, const Hash& catalog) {
    index_difference(transaction, before, after, catalog);
  });
}

Catalog Update::roll_forward() {
  // A writer may have died between a rename and its sync. Nothing may build on that until synced.
  sync_folder(store_.layout.snapshots());
  sync_folder(store_.layout.root());
  const FileHistory files(store_, read_catalog());
  next_id_ = files.next_id();
  index_is_current_ = try_rebuild_index(store_, files);
  return files.catalog();
}

void Update::write_index(const std::function<void(LmdbTransaction&, const Hash&)>& change) {
  index_is_current_ =
      index_is_current_ && attempt([&] {
        const Hash catalog = store_.open_catalog().fingerprint();
        LmdbTransaction::write(store_.layout.index(),
                               [&](LmdbTransaction& transaction) { change(transaction, catalog); });
      });
}

}  // namespace ckptdb::engine
