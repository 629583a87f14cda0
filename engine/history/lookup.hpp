#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "history/history.hpp"
#include "history/index_history.hpp"
#include "history/store_folder.hpp"

namespace ckptdb::engine {

// Questions about a store's history. They change nothing on disk and take no lock, so a reader that
// is stopped holds up no writer.

using HistoryQuery = std::function<void(const History&)>;

/// Null if the index is behind, and no writer soon brings it up to date. Waiting for one is quicker
/// than reading the files, and shows nothing that it may yet take back.
[[nodiscard]] std::unique_ptr<IndexHistory> await_current_index(const StoreFolder& store);

/// Runs `query` on `index`. Returns false if that is null, or turns out to be damaged.
[[nodiscard]] bool try_query(const IndexHistory* index, const HistoryQuery& query);

/// Runs `query` on the index, or else on the files. It may run twice; the second run counts.
void query_history(const StoreFolder& store, const HistoryQuery& query);

/// As History::described().
[[nodiscard]] std::vector<SnapshotInfo> list_snapshots(const StoreFolder& store,
                                                       std::optional<std::string_view> branch);

[[nodiscard]] std::map<std::string, SnapshotId> list_branches(const StoreFolder& store);

/// As Store::wait(). It asks the index again and again, since no file system tells one machine of
/// another's changes.
[[nodiscard]] std::optional<SnapshotInfo> wait_for_head(const StoreFolder& store, const Ref& after,
                                                        const WaitOptions& options);

}  // namespace ckptdb::engine
