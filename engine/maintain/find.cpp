#include "maintain/find.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/fail.hpp"

namespace ckptdb::engine {

std::optional<long double> metric_of(const SnapshotInfo& info, const std::string& property) {
  const auto found = info.properties.find(property);
  if (found == info.properties.end()) {
    return std::nullopt;
  }
  if (const auto* integer = std::get_if<std::int64_t>(&found->second)) {
    return *integer;
  }
  const auto* real = std::get_if<double>(&found->second);
  return real != nullptr ? std::optional<long double>(*real) : std::nullopt;
}

std::vector<SnapshotId> best_first(std::span<const SnapshotInfo> infos, const std::string& property,
                                   Goal goal) {
  std::vector<std::pair<long double, SnapshotId>> ranked;
  for (const SnapshotInfo& info : infos) {
    if (const auto metric = metric_of(info, property); metric && !std::isnan(*metric)) {
      ranked.emplace_back(goal == Goal::Min ? *metric : -*metric, info.id);
    }
  }
  std::ranges::sort(ranked);
  std::vector<SnapshotId> ids(ranked.size());
  std::ranges::transform(ranked, ids.begin(), [](const auto& entry) { return entry.second; });
  return ids;
}

SnapshotInfo find_snapshot(const History& history, const FindOptions& options) {
  std::vector<SnapshotInfo> infos = history.described(options.branch);
  if (!options.step && !options.best) {
    return history.resolve(options.branch).info;
  }
  if (options.step) {
    std::erase_if(infos, [&](const SnapshotInfo& info) { return info.step != options.step; });
    if (infos.empty()) {
      fail(ErrorCode::NotFound, "no snapshot on the branch {} has the step {}",
           quote(options.branch), *options.step);
    }
  }
  if (!options.best) {
    return infos.back();
  }
  const std::vector<SnapshotId> ranked = best_first(infos, *options.best, options.goal);
  if (ranked.empty()) {
    fail(ErrorCode::NotFound, "no snapshot{} on the branch {} has a number named {}",
         options.step ? " of that step" : "", quote(options.branch), quote(*options.best));
  }
  return *std::ranges::find(infos, ranked.front(), &SnapshotInfo::id);
}

}  // namespace ckptdb::engine
