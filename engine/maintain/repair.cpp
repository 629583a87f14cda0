#include "maintain/repair.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/fail.hpp"
#include "format/manifest.hpp"
#include "history/open.hpp"
#include "history/publish.hpp"
#include "history/reserve.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"
#include "maintain/verify.hpp"

namespace ckptdb::engine {
namespace {

using Generations = std::set<std::uint64_t, std::greater<>>;

class Repairer {
 public:
  Repairer(StoreFolder& store, const RepairOptions& options)
      : store_(store), layout_(store.layout), options_(options) {}

  /// The caller holds the lock.
  void mend() {
    const bool is_sound = succeeds_undamaged([&] {
      const CatalogFile file = store_.open_catalog();
      file.check_writable();
      catalog_ = file.read();
      learn_from_index(file);
    });
    if (!is_sound) {
      set_catalog_aside();
    }
    const std::string_view index_was = state_of_index();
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
    if (!IndexHistory::try_rebuild(store_, FileHistory(store_, catalog_))) {
      remove_file(layout_.index());
      notes_.emplace_back(
          "no new index could be written; the store works without, and the next writer tries "
          "again");
    } else if (!index_was.empty()) {
      changes_.push_back(fmt::format("rebuilt the index, which was {}", index_was));
    }
  }

  /// Reports the changes, and returns what is lost or still wrong. Needs no lock.
  std::vector<std::string> report() {
    if (options_.on_change) {
      std::ranges::for_each(changes_, options_.on_change);
    }
    const VerifyReport left = verify(store_, {.progress = options_.progress}, unreadable_);
    for (const DamagedTensor& tensor : left.damaged) {
      notes_.push_back(fmt::format(
          "{} is still damaged in snapshot{} {}, which repair cannot mend; save it again, or go "
          "back to another snapshot",
          quote(tensor.name), tensor.snapshots.size() == 1 ? "" : "s",
          fmt::join(tensor.snapshots, ", ")));
    }
    notes_.insert(notes_.end(), left.problems.begin(), left.problems.end());
    return std::move(notes_);
  }

 private:
  /// Only the index knows where the log of this catalog ended, and what a lost manifest followed.
  void learn_from_index(const CatalogFile& catalog) {
    try {
      const IndexHistory index(layout_);
      if (const IndexStamp stamp = index.stamp(); stamp.catalog == catalog.fingerprint()) {
        end_of_log_ = stamp.next_id;
        was_copied_ = stamp.catalog_change_time != catalog.change_time();
        for (const SnapshotInfo& info : index.described(std::nullopt)) {
          parents_[info.id] = info.parent.value_or(0);
        }
      }
    } catch (const IndexUnusable&) {
      return;
    }
  }

  /// What was wrong with the index, or empty if nothing was.
  [[nodiscard]] std::string_view state_of_index() const {
    if (!size_if_present(layout_.index())) {
      return "missing";
    }
    try {
      bool is_current = false;
      (void)damage_in([&] {
        check_index(store_);
        is_current = IndexHistory::open_if_current(store_) != nullptr;
      });
      return is_current ? "" : "out of date";
    } catch (const IndexUnusable&) {
      return "damaged";
    }
  }

  void set_catalog_aside() {
    std::string note = "the catalog was missing";
    if (size_if_present(layout_.catalog())) {
      const Path aside = layout_.damaged_catalog(random_number());
      const File damaged = File::open(layout_.catalog(), File::Access::Read);
      create_file(aside, layout_.permissions()).write(0, damaged.read_bytes(0, damaged.size()));
      note = "the catalog was damaged, and is kept as " + quote(aside.filename().native());
    }
    notes_.push_back(note + "; refs are now as saves set them, and other changes to refs, " +
                     "annotations and the record of exchanges with buckets are lost");
    changes_.emplace_back("rebuilt the catalog from the manifests");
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

  /// A crash can leave a snapshot with two manifests, of which one may have lost its segments.
  [[nodiscard]] std::uint64_t best_generation(SnapshotId id) const {
    const Generations& found = generations_.at(id);
    const auto whole = std::ranges::find_if(found, [&](std::uint64_t generation) {
      return found.size() == 1 || is_whole({id, generation});
    });
    return whole != found.end() ? *whole : *found.begin();
  }

  [[nodiscard]] bool is_whole(ManifestId id) const {
    bool has_all = false;
    succeeds_undamaged(
        [&] { has_all = store_.segments->has_all(store_.open_manifest(id).read_segments()); });
    return has_all;
  }

  /// Lists the compacted manifests, for a catalog that was put back from before a compaction.
  void follow_compaction() {
    for (auto& [id, entry] : catalog_.snapshots) {
      if (generations_.contains(id) && !generations_.at(id).contains(entry.generation)) {
        entry.generation = best_generation(id);
        entry.compacted_form = 0;
        changes_.push_back(fmt::format("listed the compacted manifest of snapshot {}", id));
      }
    }
  }

  /// Lists the commits made since the catalog was written. That log may have gaps or damage.
  void adopt_unlisted() {
    const bool has_log = catalog_.store != Uuid{};
    for (auto found = generations_.lower_bound(catalog_.next_id); found != generations_.end();
         ++found) {
      const SnapshotId snapshot = found->first;
      // A log has no gap, and nothing in it has been compacted.
      if (was_copied_ &&
          (snapshot > std::max(catalog_.next_id, end_of_log_) || !found->second.contains(0))) {
        adopt_lost_before(end_of_log_);
        adopt_other_history(snapshot);
        break;
      }
      if (has_log) {
        adopt_lost_before(snapshot);
      }
      adopt({snapshot, best_generation(snapshot)});
    }
    adopt_lost_before(end_of_log_);
    catalog_.next_id = std::max(catalog_.next_id, end_);
  }

  /// A gap means lost manifests, unless it is so wide that the file after it is likely a stray.
  void adopt_lost_before(SnapshotId end) {
    constexpr SnapshotId kMostLostInARow = 100'000;
    while (catalog_.next_id < end && end - catalog_.next_id <= kMostLostInARow) {
      adopt({catalog_.next_id, 0});
    }
  }

  /// For a backup that was copied over a store with later commits. The refs stay as in the backup.
  void adopt_other_history(SnapshotId first) {
    const Refs refs = catalog_.refs;
    for (auto found = generations_.find(first); found != generations_.end(); ++found) {
      adopt({found->first, best_generation(found->first)});
    }
    catalog_.refs = refs;
    changes_.push_back(fmt::format(
        "joined two histories: the refs stay as the backup has them, and the later snapshots, from "
        "{} to {}, are listed with no ref",
        first, catalog_.next_id - 1));
  }

  void adopt(ManifestId id) {
    const bool is_readable = succeeds_undamaged([&] {
      const Manifest manifest = store_.open_manifest(id);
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
  /// removing its segments, so putting the file back brings all of it back.
  void steer_around_unreadable() {
    std::map<std::string, std::set<SnapshotId>> saved_on;
    for (const HistoryEntry& entry : FileHistory(store_, catalog_).snapshots()) {
      const SnapshotId id = entry.info.id;
      if (entry.is_described) {
        saved_on[entry.info.branch].insert(id);
        continue;
      }
      unreadable_.insert(id);
      notes_.push_back(
          fmt::format("the manifest of snapshot {} cannot be read; restore {} and repair again, or "
                      "delete the snapshot",
                      id, quote(layout_.manifest(entry.manifest()).native())));
      for (auto& [name, target] : catalog_.refs) {
        if (target == RefTarget{RefKind::Branch, id} && saved_on.contains(name)) {
          target.snapshot = predecessor_of(id, saved_on.at(name));
          notes_.push_back(
              fmt::format("the branch {} is back at snapshot {}", quote(name), target.snapshot));
        }
      }
    }
  }

  /// The ancestor of `id` among `earlier` if known, since any later snapshots were rolled back.
  [[nodiscard]] SnapshotId predecessor_of(SnapshotId id,
                                          const std::set<SnapshotId>& earlier) const {
    while (unreadable_.contains(id) && parents_.contains(id) && parents_.at(id) < id) {
      id = parents_.at(id);
    }
    return earlier.contains(id) ? id : *earlier.rbegin();
  }

  StoreFolder& store_;
  const Layout& layout_;
  const RepairOptions& options_;
  Catalog catalog_;
  std::map<SnapshotId, Generations> generations_;
  SnapshotId end_ = 0;         ///< Past every id that the catalog or a dead manifest has used.
  SnapshotId end_of_log_ = 0;  ///< The index's next id, or 0.
  bool was_copied_ = false;
  std::map<SnapshotId, SnapshotId> parents_;  ///< Each snapshot's parent, from the index.
  std::set<SnapshotId> unreadable_;
  std::vector<std::string> changes_;
  std::vector<std::string> notes_;
};

}  // namespace

std::vector<std::string> repair(const Path& path, OpenOptions open, const RepairOptions& options) {
  open.mode = Mode::Append;
  StoreFolder store = locate_store(path, std::move(open));
  Repairer repairer(store, options);
  {
    const auto lock = StoreLock::exclusive(store);
    make_subfolders(store.layout);  // Writing the catalog syncs their names.
    repairer.mend();
  }
  return repairer.report();
}

}  // namespace ckptdb::engine
