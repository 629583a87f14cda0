#include "index/wait.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/names.hpp"
#include "index/lookup.hpp"

namespace ckptdb::engine {

std::optional<SnapshotInfo> wait_for_head(const StoreFolder& store, const Ref& after,
                                          const WaitOptions& options) {
  using Seconds = std::chrono::duration<double>;
  constexpr Seconds kShortestPause{0.001};
  constexpr Seconds kLongestPause{0.05};
  check_ref_name(options.branch);
  const auto start = std::chrono::steady_clock::now();
  SnapshotId known = 0;
  query_history(store, [&](const History& history) { known = history.id_of(after); });

  for (Seconds pause = kShortestPause;; pause = std::min(2 * pause, kLongestPause)) {
    std::optional<SnapshotInfo> newer;
    query_history(store, [&](const History& history) {
      const SnapshotId head = history.target_of(options.branch, RefKind::Branch).value_or(0);
      newer = head > known ? std::optional(history.resolve(head).info) : std::nullopt;
    });
    const Seconds left = options.timeout
                             ? *options.timeout - Seconds(std::chrono::steady_clock::now() - start)
                             : pause;
    if (newer || !(left > Seconds::zero())) {
      return newer;
    }
    if (store.options.while_waiting) {
      store.options.while_waiting();
    }
    std::this_thread::sleep_for(std::min(pause, left));
  }
}

}  // namespace ckptdb::engine
