#include "maintenance/repair.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/fail.hpp"
#include "format/manifest.hpp"
#include "index/open.hpp"
#include "index/update.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {
namespace {

class Repairer {
 public:
  explicit Repairer(StoreFolder& store) : store_(store), layout_(store.layout) {}

  std::vector<std::string> run() {
    if (!succeeds_undamaged([&] { catalog_ = store_.open_catalog().read(); })) {
      set_catalog_aside();
    }
    adopt_unlisted();
    drop_missing();
    if (catalog_.store == Uuid{}) {
      catalog_.store = random_uuid();
    }
    store_.uuid = catalog_.store;
    // The catalog is about to list manifests whose writer may have died before syncing their names.
    sync_folder(layout_.snapshots());
    store_.write_catalog(catalog_);
    try {
      rebuild_index(store_, FileHistory(store_, catalog_));
    } catch (const IndexUnusable& error) {
      throw Error("write", layout_.index(), error.system_error());
    }
    return std::move(notes_);
  }

 private:
  void set_catalog_aside() {
    std::string note = "the catalog was missing";
    if (size_if_present(layout_.catalog())) {
      const Path aside = layout_.damaged_catalog(random_number());
      const File damaged = File::open(layout_.catalog(), File::Access::Read);
      File::open(aside, File::Access::Create).write(0, damaged.read_bytes(0, damaged.size()));
      note = "the catalog was damaged, and is kept as " + cite(aside.filename().native());
    }
    notes_.push_back(note + "; refs are now as saves set them, and other changes to refs, and " +
                     "annotations, are lost");
  }

  /// The log of commits since the catalog was written, which may have gaps or damage.
  void adopt_unlisted() {
    std::map<SnapshotId, std::uint64_t> generations;
    SnapshotId end = catalog_.next_id;
    for (const std::string& name : list_folder(layout_.snapshots())) {
      if (const auto dead = parse_dead_manifest_name(name)) {
        end = std::max(end, dead->snapshot + 1);
      } else if (const auto id = parse_manifest_name(name);
                 id && id->snapshot >= catalog_.next_id) {
        generations[id->snapshot] = std::max(generations[id->snapshot], id->generation);
      }
    }
    const bool has_log = catalog_.store != Uuid{};
    for (const auto& [snapshot, generation] : generations) {
      if (has_log && snapshot > catalog_.next_id) {
        notes_.push_back(
            fmt::format("the manifests from {} to {} are missing", catalog_.next_id, snapshot - 1));
      }
      adopt({snapshot, generation});
    }
    catalog_.next_id = std::max(catalog_.next_id, end);
  }

  void adopt(ManifestId id) {
    const bool is_readable = succeeds_undamaged([&] {
      const Manifest manifest(open_listed_file(layout_.manifest(id)));
      if (catalog_.store == Uuid{}) {
        catalog_.store = manifest.store();
      }
      expect(manifest.store() == catalog_.store, "belongs to another store");
      apply_commit(catalog_, id, manifest.summary());
    });
    if (!is_readable) {
      // It stays listed, so that clean-up spares whatever it may need.
      catalog_.snapshots[id.snapshot] = {.generation = id.generation};
      catalog_.next_id = id.snapshot + 1;
      notes_.push_back(fmt::format(
          "the manifest of snapshot {} cannot be read; it is kept, but no ref points to it",
          id.snapshot));
    }
  }

  void drop_missing() {
    std::erase_if(catalog_.snapshots, [&](const auto& entry) {
      if (size_if_present(layout_.manifest({entry.first, entry.second.generation}))) {
        return false;
      }
      notes_.push_back(fmt::format("the manifest of snapshot {} is missing", entry.first));
      return true;
    });
    for (const auto& [name, target] : Refs(catalog_.refs)) {
      if (!catalog_.snapshots.contains(target.snapshot)) {
        move_back(name, target.kind);
      }
    }
  }

  void move_back(const std::string& name, RefKind kind) {
    catalog_.refs.erase(name);
    if (kind == RefKind::Branch) {
      for (const SnapshotInfo& info : FileHistory(store_, catalog_).described(std::nullopt)) {
        if (info.branch == name) {
          catalog_.refs[name] = {kind, info.id};
        }
      }
    }
    const auto moved = catalog_.refs.find(name);
    notes_.push_back(fmt::format("the {} {} is {}", noun_for(kind), cite(name),
                                 moved == catalog_.refs.end()
                                     ? std::string("gone")
                                     : fmt::format("back at snapshot {}", moved->second.snapshot)));
  }

  StoreFolder& store_;
  const Layout& layout_;
  Catalog catalog_;
  std::vector<std::string> notes_;
};

}  // namespace

std::vector<std::string> repair(const Path& path, OpenOptions options) {
  StoreFolder store = locate_store(path, std::move(options));
  const auto lock = StoreLock::exclusive(store);
  make_subfolders(store.layout);  // Writing the catalog syncs their names.
  return Repairer(store).run();
}

}  // namespace ckptdb::engine
