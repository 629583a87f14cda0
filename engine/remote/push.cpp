#include "remote/push.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"
#include "read/pinned_snapshot.hpp"
#include "remote/checks.hpp"
#include "remote/exchange.hpp"
#include "remote/image.hpp"

namespace ckptdb::engine {
namespace {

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
    for (const auto& entry : bucket_.list("")) {
      if (entry.first != image_.folder().layout.new_catalog().filename()) {
        fail(ErrorCode::InvalidArgument,
             "{} holds other files, such as {}; choose a new or empty place", cite(bucket_.name()),
             cite(entry.first));
      }
    }
    return {.store = random_uuid()};
  }

  void compare() {
    image_.refuse_a_store();
    std::vector<ManifestId> manifests;
    for (const SnapshotId id : exchange_.ids_to_compare()) {
      manifests.push_back({id, theirs_.catalog().snapshots.at(id).generation});
    }
    image_.fetch_manifests(manifests);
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
      moves.push_back(image_.move_of(segment, store_.layout, use.size));
    }
    for (const auto& snapshot : batch) {
      const Path path =
          image_.folder().layout.manifest({pushed_.emplace_back(snapshot->info().id), 0});
      snapshot->manifest().write_for(catalog.store, path);
      moves.push_back(image_.move_of(path));
      catalog.snapshots[snapshot->info().id] = {};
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
    for (const auto& [segment, there] : batch.empty() ? SegmentUses() : image_.list_segments()) {
      if (segments.contains(segment) && segments.at(segment).size == there.size) {
        segments.erase(segment);
      }
    }
    const auto problems =
        check_segments(store_.layout, segments, ours_.catalog().damaged, store_.options);
    if (!problems.empty()) {
      fail(ErrorCode::Corruption, "{}; run ckptdb verify, after which what is sound can be pushed",
           problems.begin()->second);
    }
    return segments;
  }

  /// Buckets have no common way to compare and swap, so this only narrows the race.
  void publish(const Catalog& catalog) {
    if (published_ == catalog) {
      return;
    }
    if (image_.fetch_catalog(Mode::Append) != published_) {
      fail(ErrorCode::Conflict, "another push has changed {} meanwhile; push again",
           cite(bucket_.name()));
    }
    write_file(image_.folder().layout.catalog(), {encode_catalog(catalog)});
    bucket_.put_atomically(image_.move_of(image_.folder().layout.catalog()));
    published_ = catalog;
  }

  const StoreFolder& store_;
  Bucket& bucket_;
  Image image_{bucket_};
  std::optional<Catalog> published_ = image_.fetch_catalog(Mode::Append);
  FileHistory theirs_{image_.folder(), published_ ? *published_ : new_catalog()};
  FileHistory ours_{store_, replay_catalog(store_)};
  Exchange exchange_;
  std::vector<SnapshotId> pushed_;
};

}  // namespace

std::vector<SnapshotId> push(const StoreFolder& store, Bucket& bucket, std::span<const Ref> refs) {
  return Pusher(store, bucket, refs).run();
}

}  // namespace ckptdb::engine
