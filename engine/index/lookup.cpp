#include "index/lookup.hpp"

#include <utility>

#include "core/fail.hpp"
#include "index/file_history.hpp"
#include "index/index_history.hpp"
#include "index/store_lock.hpp"

namespace ckptdb::engine {

bool try_query_index(const StoreFolder& store, const HistoryQuery& query) {
  const CatalogFile catalog = store.open_catalog();
  try {
    LmdbTransaction::read(store.layout.index(), [&](const LmdbTransaction& transaction) {
      const IndexHistory index(transaction);
      if (!index.is_current(store.layout, catalog)) {
        throw IndexUnusable("it is behind the files");
      }
      query(index);
    });
    return true;
  } catch (const IndexUnusable&) {
    return false;
  }
}

void query_history(const StoreFolder& store, const HistoryQuery& query) {
  const auto lock = StoreLock::try_shared(store);
  try {
    if (lock && try_query_index(store, query)) {
      return;
    }
  } catch (const Error& error) {
    // A flipped bit in a key reads as "not found", so only the files may say that.
    if (error.code() != ErrorCode::NotFound) {
      throw;
    }
  }
  query(FileHistory(store, replay_catalog(store)));
}

std::vector<SnapshotInfo> list_snapshots(const StoreFolder& store,
                                         std::optional<std::string_view> branch) {
  std::vector<SnapshotInfo> infos;
  query_history(store, [&](const History& history) { infos = history.described(branch); });
  return infos;
}

std::map<std::string, SnapshotId> list_branches(const StoreFolder& store) {
  Refs refs;
  query_history(store, [&](const History& history) { refs = history.refs(); });
  std::map<std::string, SnapshotId> heads;
  for (const auto& [name, target] : refs) {
    if (target.kind == RefKind::Branch) {
      heads.emplace(name, target.snapshot);
    }
  }
  return heads;
}

}  // namespace ckptdb::engine
