#include "index/lookup.hpp"

#include <chrono>
#include <thread>
#include <utility>

#include "core/fail.hpp"
#include "index/file_history.hpp"
#include "index/index_history.hpp"
#include "index/store_lock.hpp"

namespace ckptdb::engine {

std::unique_ptr<IndexHistory> await_current_index(const StoreFolder& store) {
  constexpr std::chrono::seconds kPatience{2};
  constexpr std::chrono::microseconds kPause{200};
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  for (bool was_locked = true; std::chrono::steady_clock::now() < deadline;) {
    if (auto index = IndexHistory::open_if_current(store)) {
      return index;
    }
    // A writer may have finished between the two looks, so an open lock earns one more.
    const bool is_locked = StoreLock::is_held(store);
    if (!std::exchange(was_locked, is_locked) && !is_locked) {
      break;
    }
    if (is_locked) {
      if (store.options.while_waiting) {
        store.options.while_waiting();
      }
      std::this_thread::sleep_for(kPause);
    }
  }
  return nullptr;
}

bool try_query(const IndexHistory* index, const HistoryQuery& query) {
  try {
    if (index != nullptr) {
      query(*index);
    }
    return index != nullptr;
  } catch (const IndexUnusable&) {
    return false;
  }
}

void query_history(const StoreFolder& store, const HistoryQuery& query) {
  if (!try_query(await_current_index(store).get(), query)) {
    query(FileHistory(store, replay_catalog(store)));
  }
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
