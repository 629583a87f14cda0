#include "maintenance/repair.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/fail.hpp"
#include "format/manifest.hpp"
#include "index/open.hpp"
#include "index/reserve.hpp"
#include "index/update.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {
namespace {

using Generations = std::set<std::uint64_t, std::greater<>>;

class Repairer {
 public:
  explicit Repairer(StoreFolder& store) : store_(store), layout_(store.layout) {}

  std::vector<std::string> run() {
    const bool is_sound = succeeds_undamaged([&] {
      const CatalogFile file = store_.open_catalog();
      file.check_writable();
      catalog_ = file.read();
    });
    if (!is_sound) {
      set_catalog_aside();
    }
    list_manifests();
    follow_compaction();
    adopt_unlisted();
    steer_around_unreadable();
    if (catalog_.store == Uuid{}) {
      catalog_.store = random_uuid();
    }
    store_.uuid = catalog_.store;
    // The catalog is about to list manifests whose writer may have died before syncing their names.
    sync_folder(layout_.snapshots());
    write_catalog_from_reserve(store_, catalog_);
    if (!try_rebuild_index(store_, FileHistory(store_, catalog_))) {
      remove_file(layout_.index());
      notes_.emplace_back(
          "no new index could be written; the store works without, and the next writer tries "
          "again");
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
    notes_.push_back(note + "; refs are now as saves set them, and other changes to refs, " +
                     "annotations and the record of damaged pages are lost, so verify next");
  }

  void list_manifests() {
    end_ = catalog_.next_id;
    for (const std::string& name : list_folder(layout_.snapshots())) {
      if (const auto dead = parse_dead_manifest_name(name)) {
        end_ = std::max(end_, dead->snapshot + 1);
      } else if (const auto id = parse_manifest_name(name)) {
        generations_[id->snapshot].insert(id->generation);
      }
    }
  }

  /// A crash can leave a snapshot two manifests, of which one may have lost its segments.
  [[nodiscard]] std::uint64_t best_generation(SnapshotId id) const {
    const Generations& found = generations_.at(id);
    const auto whole = std::ranges::find_if(found, [&](std::uint64_t generation) {
      return found.size() == 1 || is_whole({id, generation});
    });
    return whole != found.end() ? *whole : *found.begin();
  }

  [[nodiscard]] bool is_whole(ManifestId id) const {
    bool has_all = false;
    succeeds_undamaged([&] {
      has_all = has_all_segments(layout_, Manifest(open_listed_file(layout_.manifest(id))));
    });
    return has_all;
  }

  /// For a catalog that has been put back from before a compaction.
  void follow_compaction() {
    for (auto& [id, entry] : catalog_.snapshots) {
      if (generations_.contains(id) && !generations_.at(id).contains(entry.generation)) {
        entry.generation = best_generation(id);
        entry.compacted_form = 0;
      }
    }
  }

  /// The log of commits since the catalog was written, which may have gaps or damage.
  void adopt_unlisted() {
    const bool has_log = catalog_.store != Uuid{};
    for (auto found = generations_.lower_bound(catalog_.next_id); found != generations_.end();
         ++found) {
      const SnapshotId snapshot = found->first;
      // A gap is a lost manifest, unless it is so wide that the file after it is likely a stray.
      constexpr SnapshotId kMostLostInARow = 100'000;
      while (has_log && catalog_.next_id < snapshot &&
             snapshot - catalog_.next_id <= kMostLostInARow) {
        adopt({catalog_.next_id, 0});
      }
      adopt({snapshot, best_generation(snapshot)});
    }
    catalog_.next_id = std::max(catalog_.next_id, end_);
  }

  void adopt(ManifestId id) {
    const bool is_readable = succeeds_undamaged([&] {
      const Manifest manifest(open_listed_file(layout_.manifest(id)));
      if (catalog_.store == Uuid{}) {
        catalog_.store = manifest.store();
      }
      expect(manifest.store() == catalog_.store, "belongs to another store");
      apply_commit(catalog_, id, manifest);
    });
    if (!is_readable) {
      catalog_.snapshots[id.snapshot] = {.generation = id.generation};
      catalog_.next_id = id.snapshot + 1;
    }
  }

  /// A snapshot whose manifest is damaged or missing stays listed. That keeps clean-up from
  /// removing anything, so putting the file back brings all of it back.
  void steer_around_unreadable() {
    std::map<std::string, SnapshotId> last_saved_on;
    for (const HistoryEntry& entry : FileHistory(store_, catalog_).snapshots()) {
      const SnapshotId id = entry.info.id;
      if (entry.is_described) {
        last_saved_on[entry.info.branch] = id;
        continue;
      }
      notes_.push_back(
          fmt::format("the manifest of snapshot {} cannot be read; restore {} and repair again, or "
                      "delete the snapshot",
                      id, cite(layout_.manifest(entry.manifest()).native())));
      for (auto& [name, target] : catalog_.refs) {
        if (target == RefTarget{RefKind::Branch, id} && last_saved_on.contains(name)) {
          target.snapshot = last_saved_on.at(name);
          notes_.push_back(
              fmt::format("the branch {} is back at snapshot {}", cite(name), target.snapshot));
        }
      }
    }
  }

  StoreFolder& store_;
  const Layout& layout_;
  Catalog catalog_;
  std::map<SnapshotId, Generations> generations_;
  SnapshotId end_ = 0;  ///< Past every id that the catalog or a dead manifest has used.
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
