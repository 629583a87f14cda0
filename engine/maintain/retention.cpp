#include "maintain/retention.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/fail.hpp"
#include "maintain/find.hpp"

namespace ckptdb::engine {
namespace {

using Line = std::vector<SnapshotInfo>;

void apply_rules(const Line& line, const PruneOptions& options, const IsDamaged& is_damaged,
                 std::set<SnapshotId>& kept) {
  const auto keep_first = [&](std::uint64_t places, const std::vector<SnapshotId>& ids) {
    for (auto id = ids.begin(); id != ids.end() && places > 0; ++id) {
      kept.insert(*id);
      places -= is_damaged(*id) ? 0U : 1U;
    }
  };
  std::vector<SnapshotId> newest_first;
  for (auto info = line.rbegin(); info != line.rend(); ++info) {
    newest_first.push_back(info->id);
    // Not by position, which shifts with each prune and would lose what the last prune kept.
    const std::int64_t step = info->step.value_or(static_cast<std::int64_t>(info->id));
    if (options.keep_every && step % *options.keep_every == 0) {
      kept.insert(info->id);
    }
  }
  keep_first(options.keep_last.value_or(0), newest_first);
  if (options.keep_best) {
    keep_first(options.keep_best->count,
               best_first(line, options.keep_best->property, options.keep_best->goal));
  }
}

Retention divide(const Line& line, const std::set<SnapshotId>& kept, const IsDamaged& is_damaged) {
  Retention retention;
  std::vector<SnapshotId> staying;
  for (const SnapshotInfo& info : line) {
    (kept.contains(info.id) ? staying : retention.removed).push_back(info.id);
  }
  // If no snapshot of a branch stays, the branch has been given up and relies on none.
  if (retention.removed.empty() || staying.empty()) {
    return retention;
  }
  for (const auto* ids : {&staying, &retention.removed}) {
    if (const auto sound = std::find_if_not(ids->rbegin(), ids->rend(), is_damaged);
        sound != ids->rend()) {
      retention.relied_on = *sound;
      std::erase(retention.removed, *retention.relied_on);
      break;
    }
  }
  return retention;
}

bool has_rule(const PruneOptions& options) {
  return options.keep_last || options.keep_every || options.keep_best || options.keep_linked;
}

}  // namespace

void check_rules(const PruneOptions& options) {
  if (!has_rule(options) && !options.grace) {
    fail(ErrorCode::InvalidArgument, "prune needs a rule: keep_last, keep_every or keep_best");
  }
  if (options.keep_every.value_or(1) < 1 || (options.keep_best && options.keep_best->count < 1)) {
    fail(ErrorCode::InvalidArgument, "keep_every and the count of keep_best must be at least 1");
  }
}

std::vector<Retention> apply_retention(const History& history, const PruneOptions& options,
                                       const IsDamaged& is_damaged) {
  if (!has_rule(options)) {
    return {};
  }
  std::map<std::string, Line> lines;
  bool has_metric = false;
  for (SnapshotInfo& info : history.described(options.branch)) {
    has_metric = has_metric || (options.keep_best && metric_of(info, options.keep_best->property));
    lines[info.branch].push_back(std::move(info));
  }
  std::set<SnapshotId> kept(options.keep.begin(), options.keep.end());
  for (const auto& [name, target] : history.refs()) {
    if (!options.prune_head || name != options.branch) {
      kept.insert(target.snapshot);
    }
  }
  std::vector<Retention> retentions;
  bool removes_any = false;
  for (const auto& line : lines) {
    apply_rules(line.second, options, is_damaged, kept);
    removes_any = !retentions.emplace_back(divide(line.second, kept, is_damaged)).removed.empty() ||
                  removes_any;
  }
  // Most likely a mistyped property, which would cost the very snapshots that were to be kept.
  if (options.keep_best && !has_metric && removes_any) {
    fail(ErrorCode::NotFound, "no snapshot has a number named {} to be ranked by",
         quote(options.keep_best->property));
  }
  return retentions;
}

}  // namespace ckptdb::engine
