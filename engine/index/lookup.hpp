#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "index/history.hpp"
#include "index/store_folder.hpp"

// Questions about a store's history. They change nothing on disk.
namespace ckptdb::engine {

using HistoryQuery = std::function<void(const History&)>;

/// Runs `query` on the index, if that is current and can answer. The caller holds the store's lock.
[[nodiscard]] bool try_query_index(const StoreFolder& store, const HistoryQuery& query);

/// Runs `query` on the index, or else on the files. It may run twice; the second run counts.
void query_history(const StoreFolder& store, const HistoryQuery& query);

/// As History::described().
[[nodiscard]] std::vector<SnapshotInfo> list_snapshots(const StoreFolder& store,
                                                       std::optional<std::string_view> branch);

[[nodiscard]] std::map<std::string, SnapshotId> list_branches(const StoreFolder& store);

}  // namespace ckptdb::engine
