#include "maintenance/removal.hpp"

#include "core/fail.hpp"
#include "index/update.hpp"
#include "maintenance/clean_up.hpp"
#include "maintenance/linked_store.hpp"
#include "maintenance/recorded_damage.hpp"
#include "maintenance/retention.hpp"

namespace ckptdb::engine {
namespace {

using Choose = std::function<std::vector<SnapshotId>(const FileHistory&)>;

/// For each branch whose head has been removed.
void move_branches_back(const History& before, Catalog& after) {
  for (const auto& [name, target] : before.refs()) {
    if (!after.snapshots.contains(target.snapshot) && before.find_snapshot(target.snapshot)) {
      after.refs.erase(name);
      for (const SnapshotInfo& info : before.described(name)) {
        if (after.snapshots.contains(info.id)) {
          after.refs[name] = {RefKind::Branch, info.id};
        }
      }
    }
  }
}

std::vector<SnapshotId> remove_chosen(const StoreFolder& store, const Choose& choose) {
  std::vector<SnapshotId> ids;
  Update(store).amend([&](const FileHistory& before, Catalog& after) {
    ids = choose(before);
    for (const SnapshotId id : ids) {
      after.snapshots.erase(id);
    }
    move_branches_back(before, after);
    if (!ids.empty()) {
      request_clean_up(store.layout);
    }
  });
  with_context(
      [] {
        return "the removal is done, but no space comes back while a manifest cannot be read; "
               "restore it, or delete its snapshot (ckptdb delete) and close any reader of it";
      },
      [&] { clean_up(store); });
  return ids;
}

}  // namespace

std::vector<SnapshotId> prune(const StoreFolder& store, const PruneOptions& options) {
  check_rules(options);
  const Choose choose = [&](const FileHistory& history) {
    std::vector<SnapshotId> ids = unretained(history, options, [&](SnapshotId id) {
      return has_recorded_damage(store, history.catalog(), id);
    });
    std::erase_if(ids, [&](SnapshotId id) {
      return options.keep_linked &&
             is_linked_or_open(store, {id, history.catalog().snapshots.at(id).generation});
    });
    return ids;
  };
  if (!options.dry_run) {
    return remove_chosen(store, choose);
  }
  return choose(FileHistory(store, replay_catalog(store)));
}

void remove_snapshot(const StoreFolder& store, const Ref& ref) {
  remove_chosen(store, [&](const History& history) {
    const SnapshotId id = history.resolve(ref).info.id;
    for (const auto& [name, target] : history.refs()) {
      if (target.snapshot == id) {
        fail(ErrorCode::Conflict, "the {} {} points to snapshot {}; move or remove it first",
             noun_for(target.kind), cite(name), id);
      }
    }
    return std::vector{id};
  });
}

}  // namespace ckptdb::engine
