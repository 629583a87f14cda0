#include "maintenance/recorded_damage.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "format/manifest.hpp"
#include "io/folder.hpp"
#include "read/page_reader.hpp"

namespace ckptdb::engine {

bool has_recorded_damage(const StoreFolder& store, const Catalog& catalog, SnapshotId id) {
  if (catalog.damaged.empty()) {
    return false;
  }
  SegmentFiles files(store.layout, SegmentFiles::Pattern::Scattered);
  PageReader reader(files);
  const auto is_listed = [&](const Layer& layer) { return catalog.damaged.contains(layer.extent); };
  bool found = false;
  const bool is_readable = succeeds_undamaged([&] {
    const Manifest manifest(
        open_listed_file(store.layout.manifest({id, catalog.snapshots.at(id).generation})));
    for (const TableOf& table : tables_of(manifest.tensors().all())) {
      for (const Page& page : reader.pages_of(table)) {
        found = found || std::ranges::any_of(page.layers, is_listed);
      }
    }
  });
  return found || !is_readable;
}

}  // namespace ckptdb::engine
