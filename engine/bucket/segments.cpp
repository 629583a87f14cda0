#include "bucket/segments.hpp"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/lazy.hpp"
#include "io/buffer.hpp"
#include "io/fork.hpp"

namespace ckptdb::engine {
namespace {

bool reads_the_cache(ReadPattern pattern) {
  return pattern == ReadPattern::Scattered || pattern == ReadPattern::Sequential;
}

class BucketSegments final : public SegmentStore, public RemoteSegments {
 public:
  explicit BucketSegments(std::shared_ptr<OpenBucket> bucket) : bucket_(std::move(bucket)) {}

  [[nodiscard]] std::unique_ptr<NewSegment> create(SegmentId id) const override {
    return std::make_unique<Writer>(*this, id);
  }

  void sync_names() const override {}

  [[nodiscard]] std::unique_ptr<const Readable> try_open(SegmentId id,
                                                         ReadPattern pattern) const override {
    if (reads_the_cache(pattern)) {
      bucket_->cache.mark_as_used(object_of(id));
    }
    return std::make_unique<const Reader>(*this, id, pattern);
  }

  [[nodiscard]] std::optional<std::uint64_t> size_of(SegmentId id) const override {
    return bucket_->objects.size_of(path_of(id));
  }

  [[nodiscard]] std::set<SegmentId> list() const override {
    std::set<SegmentId> ids;
    for (const auto& [object, size] : bucket_->list_segments()) {
      if (object == object_of(object.segment)) {
        ids.insert(object.segment);
        remember_size(object.segment, size);
      }
    }
    return ids;
  }

  [[nodiscard]] SegmentUses lacking(const SegmentUses& segments) const override {
    const SharedRecord record = bucket_->log.last();
    return record ? bucket_->lacking(segments, *record) : bucket_->lacking(segments, {});
  }

  void remove(std::span<const SegmentId> ids) const override {
    std::vector<Path> paths;
    for (const SegmentId& id : ids) {
      paths.push_back(path_of(id));
      bucket_->cache.remove(object_of(id));
    }
    bucket_->objects.remove(paths);
  }

  [[nodiscard]] Path path_of(SegmentId id) const override {
    return bucket_->objects.layout().segment_object(object_of(id));
  }

  [[nodiscard]] const RemoteSegments* remote() const override { return this; }

  [[nodiscard]] bool is_cached(const Extent& extent, ReadPattern pattern) const override {
    return reads_the_cache(pattern) &&
           bucket_->cache.has(object_of(extent.segment), extent.offset, extent.size);
  }

  [[nodiscard]] std::size_t fetch(SegmentId id, std::uint64_t offset, std::span<std::byte> out,
                                  ReadPattern pattern) const override {
    return of_present(id, [&](SegmentObject object, const Path& path) {
      const auto reply = bucket_->objects.read(path, offset, out);
      if (reply && reads_the_cache(pattern)) {
        bucket_->cache.write(object, offset, out.first(reply->count));
      }
      return reply ? std::optional(reply->count) : std::nullopt;
    });
  }

  [[nodiscard]] std::shared_ptr<const File> try_open_copy(
      std::span<const Extent> extents) const override {
    return bucket_->cache.try_open(object_of(extents.front().segment), extents);
  }

  void drop_from_cache(std::span<const Extent> extents) const override {
    for (const Extent& extent : extents) {
      bucket_->cache.drop(object_of(extent.segment), extent.offset, extent.size);
    }
  }

 private:
  class Writer final : public NewSegment {
   public:
    Writer(const BucketSegments& segments, SegmentId id)
        : segments_(segments),
          id_(id),
          upload_(segments.bucket_->objects.upload(segments.path_of(id))) {}

    /// The cache takes whole blocks, so the end of the bytes waits for the rest of its block.
    void append(ByteView bytes, Caching caching) override {
      upload_->append(bytes);
      const std::uint64_t offset = size_ - tail_.size();
      size_ += bytes.size();
      Bytes joined = std::exchange(tail_, {});
      if (!joined.empty()) {
        joined.insert(joined.end(), bytes.begin(), bytes.end());
        bytes = joined;
      }
      const ByteView blocks = bytes.first(round_down(bytes.size(), kCacheBlock));
      if (caching == Caching::Keep) {
        segments_.bucket_->cache.write({id_}, offset, blocks);
      }
      tail_.assign(blocks.end(), bytes.end());
    }

    void sync() override {
      segments_.bucket_->cache.write({id_}, size_ - tail_.size(), tail_);
      upload_->finish();
      segments_.remember_size(id_, size_);
    }

   private:
    const BucketSegments& segments_;
    SegmentId id_;
    std::unique_ptr<ObjectStore::Upload> upload_;
    std::uint64_t size_ = 0;
    Bytes tail_;
  };

  class Reader final : public Readable {
   public:
    Reader(const BucketSegments& segments, SegmentId id, ReadPattern pattern)
        : segments_(segments), id_(id), pattern_(pattern), path_(segments.path_of(id)) {}

    [[nodiscard]] const Path& path() const override { return path_; }

    [[nodiscard]] std::uint64_t size() const override {
      return size_.get([&] { return segments_.size_of_present(id_, pattern_); });
    }

    [[nodiscard]] std::size_t read_up_to(std::uint64_t offset,
                                         std::span<std::byte> out) const override {
      const auto cached = reads_the_cache(pattern_) ? segments_.bucket_->cache.try_read(
                                                          segments_.object_of(id_), offset, out)
                                                    : std::nullopt;
      if (cached) {
        return *cached;
      }
      const auto [first, end] = range_to_fetch(offset, out.size());
      Buffer buffer;
      const auto blocks = buffer.take(end - first);
      const std::size_t count = segments_.fetch(id_, first, blocks, pattern_);
      return copy_from(blocks.first(count), offset - first, out);
    }

   private:
    /// A reader that has announced nothing gets its likely next reads into the cache: the page
    /// tables around a page table, or the pages after a run of pages.
    [[nodiscard]] std::pair<std::uint64_t, std::uint64_t> range_to_fetch(std::uint64_t offset,
                                                                         std::uint64_t size) const {
      constexpr std::uint64_t kAroundSmallRead = 64 * kKiB;
      constexpr std::uint64_t kAheadOfRun = 4 * kMiB;
      const bool may_widen = reads_the_cache(pattern_) && segments_.bucket_->cache.is_working();
      const std::uint64_t unit = may_widen && size < kCacheBlock ? kAroundSmallRead : kCacheBlock;
      const bool is_in_a_run = may_widen && pattern_ == ReadPattern::Sequential && offset > 0 &&
                               segments_.is_cached({id_, offset - 1, 1}, pattern_);
      return {round_down(offset, unit),
              round_up(offset + std::max(size, is_in_a_run ? kAheadOfRun : 0), unit)};
    }

    const BucketSegments& segments_;
    SegmentId id_;
    ReadPattern pattern_;
    Path path_;
    Lazy<std::uint64_t> size_;
  };

  [[nodiscard]] SegmentObject object_of(SegmentId id) const {
    const SharedRecord record = bucket_->log.last();
    return record ? record->object_of(id) : SegmentObject{id};
  }

  /// Returns the answer to `request`, which gives nothing if the segment's object is missing.
  template <typename Request>
  [[nodiscard]] std::uint64_t of_present(SegmentId id, const Request& request) const {
    while (true) {
      const SegmentObject object = object_of(id);
      const Path path = bucket_->objects.layout().segment_object(object);
      if (const auto answer = request(object, path)) {
        return *answer;
      }
      SharedRecord record;
      succeeds_undamaged([&] { record = bucket_->log.read(); });
      if (record && record->object_of(id) != object) {
        continue;  // A push has uploaded the segment again.
      }
      if (record && record->clean_ups > 0 && !is_needed(id, *record)) {
        fail_after_grace(path);
      }
      fail(ErrorCode::Corruption, "{} is missing", quote(path.native()));
    }
  }

  /// Every page of a missing segment asks, so the answer for the last record is kept.
  [[nodiscard]] bool is_needed(SegmentId id, const LogRecord& record) const {
    if (const auto lock = hold_off_forks(); needed_as_of_ == record.number) {
      return needed_.contains(id);
    }
    auto needs = bucket_->manifests.needs_of(record.catalog.manifests());
    const auto lock = hold_off_forks();
    needed_ = std::move(needs.segments);
    needed_as_of_ = record.number;
    return needed_.contains(id);
  }

  [[nodiscard]] std::uint64_t size_of_present(SegmentId id, ReadPattern pattern) const {
    if (const auto lock = hold_off_forks(); reads_the_cache(pattern) && sizes_.contains(id)) {
      return sizes_.at(id);
    }
    const std::uint64_t size = of_present(id, [&](SegmentObject /*object*/, const Path& path) {
      return bucket_->objects.size_of(path);
    });
    remember_size(id, size);
    return size;
  }

  void remember_size(SegmentId id, std::uint64_t size) const {
    constexpr std::size_t kMostSizes = 100'000;
    const auto lock = hold_off_forks();
    if (sizes_.size() == kMostSizes) {
      sizes_.clear();
    }
    sizes_[id] = size;
  }

  std::shared_ptr<OpenBucket> bucket_;
  // Guarded by hold_off_forks().
  mutable SegmentSizes sizes_;
  mutable std::set<SegmentId> needed_;
  mutable std::optional<std::uint64_t> needed_as_of_;
};

}  // namespace

std::shared_ptr<const SegmentStore> segments_in(std::shared_ptr<OpenBucket> bucket) {
  return std::make_shared<const BucketSegments>(std::move(bucket));
}

}  // namespace ckptdb::engine
