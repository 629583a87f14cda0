#include "rewrite/replace.hpp"

#include <algorithm>

#include "index/update.hpp"
#include "io/folder.hpp"
#include "maintenance/clean_up.hpp"

namespace ckptdb::engine {

std::optional<CatalogEntry> replace_listing(const StoreFolder& store,
                                            const Replacement& replacement) {
  const Layout& layout = store.layout;
  const SnapshotId id = replacement.of.snapshot;
  const auto& next = replacement.manifest;
  if (next) {
    write_checked_file(layout.new_manifest(next->lease.id()), {next->header, next->body},
                       layout.permissions());
  }
  std::optional<CatalogEntry> listed;
  Update(store).amend([&](const FileHistory& /*before*/, Catalog& catalog) {
    const auto points_to_it = [&](const auto& ref) { return ref.second.snapshot == id; };
    if (!catalog.lists(replacement.of) ||
        (replacement.needs_no_ref && std::ranges::any_of(catalog.refs, points_to_it))) {
      return;
    }
    CatalogEntry& entry = catalog.snapshots.at(id);
    entry.compacted_form = replacement.compacted_form.value_or(entry.compacted_form);
    if (next) {
      request_clean_up(layout);
      next->lease.keep_segments();
      // Any file of that name was left by a crash, and has never been listed.
      rename_over(layout.new_manifest(next->lease.id()), layout.manifest({id, ++entry.generation}));
      sync_folder(layout.snapshots());
    }
    listed = entry;
  });
  if (next) {
    next->lease.settle();
  }
  return listed;
}

}  // namespace ckptdb::engine
