#include "index/wait.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/names.hpp"
#include "index/lookup.hpp"

namespace ckptdb::engine {

namespace {

/// Whether a branch whose head is older than the snapshot `known` has been moved back from it. One
/// that has been removed since can no longer say where it was saved.
bool was_rolled_back(const History& history, const std::string& branch, SnapshotId head,
                     SnapshotId known) {
  if (head == 0 || head >= known || known >= history.next_id()) {
    return false;
  }
  const auto entry = history.find_snapshot(known);
  return !entry || entry->info.branch == branch ||
         entry->info.branch == history.resolve(head).info.branch;
}

}  // namespace

std::optional<SnapshotInfo> wait_for_head(const StoreFolder& store, const Ref& after,
                                          const WaitOptions& options) {
  using Seconds = std::chrono::duration<double>;
  constexpr Seconds kShortestPause{0.001};
  constexpr Seconds kLongestPause{0.05};
  check_ref_name(options.branch);
  const auto start = std::chrono::steady_clock::now();
  SnapshotId known = 0;
  query_history(store, [&](const History& history) { known = history.id_of(after); });

  SnapshotId highest_head = 0;
  for (Seconds pause = kShortestPause;; pause = std::min(2 * pause, kLongestPause)) {
    std::optional<SnapshotInfo> moved;
    query_history(store, [&](const History& history) {
      const SnapshotId head = history.target_of(options.branch, RefKind::Branch).value_or(0);
      const bool has_moved = head > known || (head != 0 && head != known && head < highest_head) ||
                             was_rolled_back(history, options.branch, head, known);
      moved = has_moved ? std::optional(history.resolve(head).info) : std::nullopt;
      highest_head = std::max(highest_head, head);
    });
    const Seconds left = options.timeout
                             ? *options.timeout - Seconds(std::chrono::steady_clock::now() - start)
                             : pause;
    if (moved || !(left > Seconds::zero())) {
      return moved;
    }
    if (store.options.while_waiting) {
      store.options.while_waiting();
    }
    std::this_thread::sleep_for(std::min(pause, left));
  }
}

}  // namespace ckptdb::engine
