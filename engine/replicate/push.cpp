#include "replicate/push.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "history/pinned_snapshot.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"
#include "read/read_plan.hpp"
#include "replicate/bucket_history.hpp"
#include "replicate/exchange.hpp"

namespace ckptdb::engine {
namespace {

bool is_catalog_draft(const std::string& name) {
  return name.starts_with("catalog.") && name.ends_with(".new");
}

/// A segment's own checksum does not say which page has failed, and only a page can be recorded.
void record_damaged_pages(const PinnedSnapshot& snapshot) {
  (void)damage_in([&] {
    ReadPlan plan(snapshot);
    for (const TensorRecord* record : snapshot.manifest().records()) {
      plan.add_check(*record);
    }
    plan.run({});
  });
}

/// A bucket's manifest is named by its content, so that no push overwrites another's with the same
/// id. That leaves room above it for later generations.
std::uint64_t generation_for(ByteView manifest) { return hash_of(manifest).low >> 3U; }

class Pusher {
 public:
  Pusher(const StoreFolder& store, Bucket& bucket, std::span<const Ref> refs)
      : store_(store), bucket_(bucket), exchange_(ours_, theirs_, refs) {}

  /// Newest first, since those matter most and a prune takes the oldest. Each pin is a descriptor.
  std::vector<SnapshotId> run() {
    constexpr std::size_t kMostPinned = 256;
    std::vector<SnapshotId> missing = exchange_.missing();
    do {
      Pinned batch;
      for (; !missing.empty() && batch.size() < kMostPinned; missing.pop_back()) {
        if (auto snapshot = PinnedSnapshot::open_unless_removed(store_, missing.back())) {
          batch.push_back(std::move(snapshot));
        }
      }
      if (pushed_.empty()) {
        compare();
      }
      send(batch);
    } while (!missing.empty());
    std::ranges::sort(pushed_);
    return pushed_;
  }

 private:
  using Pinned = std::vector<std::shared_ptr<const PinnedSnapshot>>;

  [[nodiscard]] Catalog new_catalog() const {
    const auto entries = bucket_.list("");
    if (entries.contains("catalog")) {
      fail_overtaken();
    }
    for (const auto& entry : entries) {
      // Another push may have begun here, or have been cut off.
      if (!entry.first.starts_with('.') && !is_catalog_draft(entry.first)) {
        fail(ErrorCode::InvalidArgument,
             "{} holds other files, such as {}; choose a new or empty place", quote(bucket_.name()),
             quote(entry.first));
      }
    }
    return {.store = random_uuid()};
  }

  void compare() {
    remote_.refuse_a_store();
    std::vector<ManifestId> manifests;
    for (const SnapshotId id : exchange_.ids_to_compare()) {
      manifests.push_back({id, theirs_.catalog().snapshots.at(id).generation});
    }
    remote_.fetch_manifests(manifests);
    exchange_.check();
  }

  void send(const Pinned& batch) {
    Catalog catalog = published_.value_or(theirs_.catalog());
    const SegmentUses segments = segments_to_send(batch);
    // First, or a reader would take a manifest from the next id on for a commit.
    catalog.next_id = std::max(catalog.next_id, ours_.next_id());
    // Now, since a push that carries on does not send them again.
    exchange_.carry_damage(segments, catalog);
    publish(catalog);
    std::vector<Bucket::Move> moves;
    for (const auto& [segment, use] : segments) {
      moves.push_back(remote_.move_of(segment, store_.layout, use.size));
    }
    for (const auto& snapshot : batch) {
      const Bytes manifest = snapshot->manifest().encode_for(catalog.store);
      const ManifestId id{pushed_.emplace_back(snapshot->info().id), generation_for(manifest)};
      const Path path = remote_.folder().layout.manifest(id);
      write_file(path, {manifest}, {});
      moves.push_back(remote_.move_of(path));
      catalog.snapshots[id.snapshot] = {.generation = id.generation};
    }
    bucket_.put(moves);
    exchange_.update(catalog);
    publish(catalog);
  }

  SegmentUses segments_to_send(const Pinned& batch) {
    SegmentUses segments;
    for (const auto& snapshot : batch) {
      segments.merge(check_manifest(snapshot->manifest()));
    }
    for (const auto& [segment, there] : batch.empty() ? SegmentUses() : remote_.list_segments()) {
      if (segments.contains(segment) && segments.at(segment).size == there.size) {
        segments.erase(segment);
      }
    }
    const auto problems =
        check_segments(store_.layout, segments, ours_.catalog().damaged, store_.options);
    if (!problems.empty()) {
      const auto needs_it = [&](const auto& snapshot) {
        return snapshot->manifest().read_segments().contains(problems.begin()->first);
      };
      record_damaged_pages(**std::ranges::find_if(batch, needs_it));
      fail(ErrorCode::Corruption, "{}; run ckptdb verify, after which what is sound can be pushed",
           problems.begin()->second);
    }
    return segments;
  }

  void publish(const Catalog& catalog) {
    if (published_ == catalog) {
      return;
    }
    const Layout& layout = remote_.folder().layout;
    write_file(layout.new_catalog(), {encode_catalog(catalog)}, {});
    bucket_.put_if({remote_.move_of(layout.catalog()).name, layout.new_catalog()}, [&] {
      if (remote_.fetch_catalog(Mode::Append) != published_) {
        fail_overtaken();
      }
    });
    // Some file systems report a rename that they have not made.
    if (const auto found = remote_.fetch_catalog(Mode::Append); found == published_) {
      fail(ErrorCode::Unsupported,
           "nothing was published, because {} kept its old catalog; a push needs a file system on "
           "which a rename replaces a file",
           quote(bucket_.name()));
    } else if (found != catalog) {
      fail_overtaken();
    }
    published_ = catalog;
  }

  [[noreturn]] void fail_overtaken() const {
    fail(ErrorCode::Conflict, "another push has changed {} meanwhile; push again",
         quote(bucket_.name()));
  }

  const StoreFolder& store_;
  Bucket& bucket_;
  BucketHistory remote_{bucket_};
  std::optional<Catalog> published_ = remote_.fetch_catalog(Mode::Append);
  FileHistory theirs_{remote_.folder(), published_ ? *published_ : new_catalog()};
  FileHistory ours_{store_, replay_catalog(store_)};
  Exchange exchange_;
  std::vector<SnapshotId> pushed_;
};

}  // namespace

std::vector<SnapshotId> push(const StoreFolder& store, Bucket& bucket, std::span<const Ref> refs) {
  return Pusher(store, bucket, refs).run();
}

}  // namespace ckptdb::engine
