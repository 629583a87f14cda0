#include "bucket/bucket_clean_up.hpp"

#include <algorithm>
#include <vector>

#include "bucket/bucket_writer.hpp"

namespace ckptdb::engine {
namespace {

using std::chrono::milliseconds;

/// A deletion that was held up may arrive this much later. Until then its name is not used again.
constexpr milliseconds kLongestDeletion = std::chrono::hours(1);

milliseconds age_of(WallTime time) { return std::max(wall_time() - time, milliseconds(0)); }

/// A clean-up lists the whole bucket, so it waits until a 16th of a grace's removals have piled up.
bool is_due(const LogRecord& record) {
  return std::ranges::any_of(record.unlisted, [](const auto& entry) {
    return age_of(entry.second.time) >= entry.second.grace + entry.second.grace / 16;
  });
}

class BucketGarbage {
 public:
  /// Segments are listed before leases, since a lease is there before its first segment.
  BucketGarbage(OpenBucket& bucket, Grace grace)
      : bucket_(bucket),
        grace_(grace),
        segments_(bucket.list_segments()),
        manifests_(bucket.objects.list(layout_.snapshots(), parse_manifest_name)) {}

  void give_up(BucketWriter& writer) {
    garbage_.clear();
    LogRecord next = writer.record();
    choose_manifests(next);
    choose_segments(next, needs_of_manifests(next, writer));
    // With no garbage, no manifest has left the record.
    if (!garbage_.empty() || next.unlisted.size() != writer.record().unlisted.size()) {
      ++next.clean_ups;
      writer.append(std::move(next));
    }
  }

  /// Dead leases go last. If time runs out, the next clean-up gives the rest up again.
  void remove() {
    constexpr std::size_t kNamesInARequest = 1000;
    const WallTime start = wall_time();
    garbage_.insert(garbage_.end(), dead_leases_.begin(), dead_leases_.end());
    for (std::span rest = garbage_; !rest.empty() && age_of(start) < kLongestDeletion / 2;) {
      const std::size_t count = std::min(rest.size(), kNamesInARequest);
      bucket_.objects.remove(rest.first(count));
      rest = rest.subspan(count);
    }
  }

 private:
  /// A manifest that no record knows of was left by a failed writer, or by a record that is lost.
  void choose_manifests(LogRecord& next) {
    for (const auto& entry : manifests_) {
      if (!next.catalog.lists(entry.first)) {
        next.unlisted.try_emplace(entry.first,
                                  Unlisting{wall_time(), grace_.value_or(kDefaultGrace)});
      }
    }
    std::erase_if(next.unlisted, [&](const auto& entry) {
      const bool has_expired = age_of(entry.second.time) >= grace_.value_or(entry.second.grace);
      if (has_expired) {
        garbage_.push_back(layout_.manifest(entry.first));
      }
      return has_expired;
    });
  }

  std::set<SegmentId> needs_of_manifests(const LogRecord& next, BucketWriter& writer) {
    std::vector<ManifestId> roots = next.catalog.manifests();
    for (const auto& entry : next.unlisted) {
      roots.push_back(entry.first);
    }
    auto needs = bucket_.manifests.needs_of(roots);
    for (const auto& [id, error] : needs.unreadable) {
      if (next.catalog.lists(id)) {
        writer.check_not_overtaken();
        fail(ErrorCode::Corruption, "{}; put that manifest back, or delete snapshot {}",
             error.what(), id.snapshot);
      }
    }
    return std::move(needs.segments);
  }

  /// The live leases, by their ids.
  std::map<LeaseId, LeaseRecord> read_leases(const LogRecord& record) {
    const auto listed = bucket_.objects.list(layout_.leases(), parse_lease_name);
    std::map<LeaseId, LeaseRecord> live;
    dead_leases_.clear();
    for (const auto& [id, size] : listed) {
      const auto file = bucket_.objects.read_whole(layout_.lease(id), size).file;
      LeaseRecord lease;
      if (file && succeeds_undamaged([&] { lease = read_lease_record(*file); }) &&
          std::ranges::count(record.writers, id) == 0 && !lease.holder.has_ended() &&
          age_of(lease.start) < std::max(kDefaultGrace, grace_.value_or(kDefaultGrace))) {
        live.emplace(id, std::move(lease));
      } else if (file) {
        dead_leases_.push_back(layout_.lease(id));
      }
    }
    return live;
  }

  void choose_segments(LogRecord& next, const std::set<SegmentId>& needed) {
    const auto leases = read_leases(next);
    forget_deleted(next);
    for (const auto& [object, size] : segments_) {
      const SegmentId id = object.segment;
      const bool is_leased = std::ranges::any_of(leases, [&](const auto& lease) {
        return lease.first == id.lease || lease.second.needs.contains(id);
      });
      const bool is_current = next.object_of(id) == object;
      if (next.deleted.contains(object) || (!is_leased && !(is_current && needed.contains(id)))) {
        next.deleted[object] = wall_time();
        garbage_.push_back(layout_.segment_object(object));
        bucket_.cache.remove(object);
        if (is_current) {
          next.uploads.erase(id);
        }
      }
    }
  }

  /// A commit finds for itself that a segment is missing, so the record need not say so for long.
  void forget_deleted(LogRecord& next) const {
    constexpr std::size_t kMostRemembered = 2048;
    std::vector<std::pair<WallTime, SegmentObject>> gone;
    for (const auto& [object, time] : next.deleted) {
      if (before_listing_->deleted.contains(object) && !segments_.contains(object)) {
        gone.emplace_back(time, object);
      }
    }
    std::ranges::sort(gone, std::greater<>());
    for (std::size_t at = 0; at < gone.size(); ++at) {
      if (at >= kMostRemembered || age_of(gone[at].first) > kLongestDeletion) {
        next.deleted.erase(gone[at].second);
      }
    }
  }

  OpenBucket& bucket_;
  const Layout& layout_ = bucket_.objects.layout();
  Grace grace_;
  SharedRecord before_listing_ = bucket_.log.last();
  std::map<SegmentObject, std::uint64_t> segments_;
  std::map<ManifestId, std::uint64_t> manifests_;
  std::vector<Path> garbage_;
  std::vector<Path> dead_leases_;
};

}  // namespace

void clean_up_bucket(const OpenStore& store, OpenBucket& bucket, Grace grace) {
  store.check_writable();
  if (grace || is_due(*bucket.log.last())) {
    BucketGarbage garbage(bucket, grace);
    BucketWriter::run(store, bucket, [&](BucketWriter& writer) { garbage.give_up(writer); });
    garbage.remove();
  }
}

}  // namespace ckptdb::engine
