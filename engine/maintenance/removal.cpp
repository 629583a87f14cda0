#include "maintenance/removal.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "format/manifest.hpp"
#include "index/update.hpp"
#include "io/folder.hpp"
#include "maintenance/clean_up.hpp"
#include "maintenance/retention.hpp"
#include "read/page_reader.hpp"

namespace ckptdb::engine {
namespace {

using Choose = std::function<std::vector<SnapshotId>(const FileHistory&)>;

bool needs_any(PageReader& reader, const Box& box, const std::set<Extent>& extents) {
  const auto is_listed = [&](const Layer& layer) { return extents.contains(layer.extent); };
  for (std::uint64_t table = 0; table < box.tables.size(); ++table) {
    for (const Page& page : reader.pages_of(box, table)) {
      if (std::ranges::any_of(page.layers, is_listed)) {
        return true;
      }
    }
  }
  return false;
}

bool has_recorded_damage(const StoreFolder& store, const Catalog& catalog, SnapshotId id) {
  if (catalog.damaged.empty()) {
    return false;
  }
  SegmentFiles files(store.layout, SegmentFiles::Pattern::Scattered);
  PageReader reader(files);
  bool found = false;
  const bool is_readable = succeeds_undamaged([&] {
    const Manifest manifest(
        open_listed_file(store.layout.manifest({id, catalog.snapshots.at(id).generation})));
    for (const TensorRecord* record : manifest.tensors().all()) {
      for (const Box& box : record->boxes) {
        found = found || needs_any(reader, box, catalog.damaged);
      }
    }
  });
  return found || !is_readable;
}

std::vector<SnapshotId> remove_chosen(const StoreFolder& store, const Choose& choose) {
  std::vector<SnapshotId> ids;
  Update(store).amend([&](const FileHistory& before, Catalog& after) {
    ids = choose(before);
    for (const SnapshotId id : ids) {
      after.snapshots.erase(id);
    }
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
    return unretained(history, options, [&](SnapshotId id) {
      return has_recorded_damage(store, history.catalog(), id);
    });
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
