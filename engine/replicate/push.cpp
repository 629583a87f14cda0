#include <algorithm>

#include "core/fail.hpp"
#include "history/pinned_snapshot.hpp"
#include "io/folder.hpp"
#include "read/read_plan.hpp"
#include "replicate/bucket_history.hpp"
#include "replicate/exchange.hpp"
#include "replicate/replicate.hpp"

namespace ckptdb::engine {
namespace {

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

/// A bucket's manifest gets its generation from its content, so that no push overwrites another's
/// manifest of the same id. The shift leaves room for later generations.
std::uint64_t generation_for(ByteView manifest) { return hash_of(manifest).low >> 3U; }

class Pusher {
 public:
  Pusher(const StoreFolder& store, Bucket& bucket, std::span<const Ref> refs)
      : store_(store), remote_(bucket, Mode::Append), exchange_(ours_, theirs_, refs) {}

  /// Newest first, as they matter most and a prune takes the oldest. Each pin takes a descriptor.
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
  using Pinned = std::vector<Pin>;

  void compare() {
    remote_.refuse_a_store();
    remote_.fetch_manifests(exchange_.ids_to_compare());
    exchange_.check();
  }

  void send(const Pinned& batch) {
    Change change{.catalog = remote_.current().catalog()};
    for (const auto& entry : segments_to_send(batch)) {
      change.segments[entry.first] = store_.layout.segment(entry.first);
    }
    for (const auto& snapshot : batch) {
      const Bytes manifest = snapshot->manifest().encode_for(change.catalog->store);
      const ManifestId id{pushed_.emplace_back(snapshot->info().id), generation_for(manifest)};
      write_file(change.manifests[id] = remote_.folder().layout.manifest(id), {manifest}, {});
    }
    exchange_.complete(change);
    publish(remote_, change);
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
        check_segments(*store_.segments, segments, ours_.catalog().damaged, store_.options);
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

  const StoreFolder& store_;
  BucketHistory remote_;
  FileHistory theirs_{remote_.folder(), remote_.current().catalog()};  ///< Before the push.
  FileHistory ours_ = read_history(store_);
  Exchange exchange_;
  std::vector<SnapshotId> pushed_;
};

}  // namespace

std::vector<SnapshotId> push(const StoreFolder& store, Bucket& bucket, std::span<const Ref> refs) {
  return Pusher(store, bucket, refs).run();
}

}  // namespace ckptdb::engine
