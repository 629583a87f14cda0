#include <algorithm>

#include "core/fail.hpp"
#include "history/lease.hpp"
#include "history/publish.hpp"
#include "io/folder.hpp"
#include "replicate/bucket_history.hpp"
#include "replicate/exchange.hpp"
#include "replicate/replicate.hpp"

namespace ckptdb::engine {
namespace {

/// Fetched files wait in `incoming/`, which clean-up ignores, so they outlast an interruption.
class Puller {
 public:
  Puller(const StoreFolder& store, Bucket& bucket, std::span<const Ref> refs)
      : store_(store), bucket_(bucket), refs_(refs) {}

  std::vector<SnapshotId> run() {
    // A prune may take a segment that was counted on, and a commit may change what is missing.
    for (;;) {
      const FileHistory ours = read_history(store_);
      const Exchange exchange(theirs_, ours, refs_);
      remote_.fetch_manifests(exchange.ids_to_compare());
      exchange.check();
      std::vector<SnapshotId> missing = exchange.missing();
      const SegmentUses needed = stage_manifests(missing);
      SegmentUses absent = needed;
      std::erase_if(absent, [&](const auto& entry) { return is_here(entry.first, entry.second); });
      SegmentUses staged = stage_segments(absent);
      for (const auto& entry : replacements_for(ours.catalog())) {
        // The bucket's copy may be damaged too, and that must not stop the rest of the pull.
        succeeds_undamaged([&] { staged.merge(stage_segments({entry})); });
      }
      if (try_publish(ours.catalog(), exchange, needed, staged)) {
        std::error_code left_for_the_next_pull;
        std::filesystem::remove_all(incoming_.root(), left_for_the_next_pull);
        return missing;
      }
    }
  }

 private:
  SegmentUses stage_manifests(const std::vector<SnapshotId>& ids) {
    make_folders(incoming_.snapshots(), permissions_);
    remote_.fetch_manifests(ids);
    SegmentUses needed;
    for (const SnapshotId id : ids) {
      const Manifest manifest = remote_.manifest(id);
      needed.merge(remote_.naming_bucket([&] { return check_manifest(manifest); }));
      write_file(incoming_.manifest({id, 0}), {manifest.encode_for(store_.uuid)}, permissions_);
    }
    return needed;
  }

  [[nodiscard]] bool is_here(SegmentId segment, const SegmentUse& use) const {
    return store_.segments->size_of(segment) == use.size;
  }

  /// The segments in use that have recorded damage here, and no recorded damage in the bucket.
  [[nodiscard]] SegmentUses replacements_for(const Catalog& ours) {
    if (ours.damaged.empty()) {
      return {};
    }
    SegmentUses used;
    for (const auto& [id, listed] : ours.snapshots) {
      const ManifestId manifest{id, listed.generation};
      succeeds_undamaged([&] { used.merge(store_.open_manifest(manifest).read_segments()); });
    }
    const SegmentUses there = remote_.list_segments();
    SegmentUses found;
    for (const Extent& extent : ours.damaged) {
      if (used.contains(extent.segment) && there.contains(extent.segment)) {
        found.insert(*used.find(extent.segment));
      }
    }
    for (const Extent& extent : theirs_.catalog().damaged) {
      found.erase(extent.segment);
    }
    return found;
  }

  SegmentUses stage_segments(const SegmentUses& wanted) {
    make_folder(incoming_.segments(), permissions_);
    const auto check = [&](const SegmentUses& segments) {
      return check_segments(*segments_in(incoming_), segments, theirs_.catalog().damaged,
                            store_.options);
    };
    SegmentUses fresh = wanted;
    std::erase_if(fresh, [&](const auto& entry) { return staged_.contains(entry.first); });
    SegmentUses fetched;
    std::vector<Bucket::Move> moves;
    for (const auto& unsound : check(fresh)) {
      const SegmentUse& use = fetched[unsound.first] = wanted.at(unsound.first);
      moves.push_back(remote_.move_of(unsound.first, incoming_.segment(unsound.first), use.size));
    }
    bucket_.get(moves);
    if (const auto problems = check(fetched); !problems.empty()) {
      throw Error(ErrorCode::Corruption, remote_.describe_damage(problems.begin()->second));
    }
    for (const auto& entry : fresh) {
      sync_or_remove(incoming_.segment(entry.first));
      staged_.insert(entry.first);
    }
    return wanted;
  }

  /// A file that fails a sync is removed: it could still read back well, and a second sync succeed.
  void sync_or_remove(const Path& path) const {
    try {
      const File file = File::open(path, File::Access::Update);
      permissions_.give_to(file);
      file.sync();
    } catch (const Error&) {
      try_remove_file(path);
      throw;
    }
  }

  bool try_publish(const Catalog& planned_for, const Exchange& exchange, const SegmentUses& needed,
                   const SegmentUses& staged) {
    const auto no_clean_up = StoreLock::for_garbage(store_, LockMode::Exclusive);
    Lease lease(store_);
    LockedHistory history(store_);
    if (history.current().catalog() != planned_for ||
        !std::ranges::all_of(needed, [&](const auto& entry) {
          return staged.contains(entry.first) || is_here(entry.first, entry.second);
        })) {
      return false;
    }
    Change change{.lease = &lease, .catalog = planned_for};
    for (const auto& entry : staged) {
      change.segments[entry.first] = incoming_.segment(entry.first);
    }
    auto generations = next_generations();
    for (const SnapshotId id : exchange.missing()) {
      change.manifests[{id, generations[id]}] = incoming_.manifest({id, 0});
    }
    if (staged.empty() && !needed.empty()) {
      store_.segments->sync_names();  // A pull that was cut off may have moved segments in.
    }
    exchange.complete(change);
    publish(history, change);
    return true;
  }

  /// A snapshot that was pruned here may still have a manifest, which a reader has pinned. The new
  /// manifest gets a later generation, so that clean-up treats the old manifest as replaced.
  [[nodiscard]] std::map<SnapshotId, std::uint64_t> next_generations() const {
    std::map<SnapshotId, std::uint64_t> next;
    for (const std::string& name : list_folder(store_.layout.snapshots())) {
      const auto live = parse_manifest_name(name);
      if (const auto found = live ? live : parse_dead_manifest_name(name)) {
        next[found->snapshot] = std::max(next[found->snapshot], found->generation + 1);
      }
    }
    return next;
  }

  const StoreFolder& store_;
  Bucket& bucket_;
  std::span<const Ref> refs_;
  StoreLock turn_ = StoreLock::for_rewriting(store_);
  Permissions permissions_ = store_.layout.permissions();
  Layout incoming_{store_.layout.incoming()};
  BucketHistory remote_{bucket_, Mode::Read};
  const FileHistory& theirs_ = remote_.current();
  std::set<SegmentId> staged_;
};

}  // namespace

std::vector<SnapshotId> pull(const StoreFolder& store, Bucket& bucket, std::span<const Ref> refs) {
  return Puller(store, bucket, refs).run();
}

}  // namespace ckptdb::engine
