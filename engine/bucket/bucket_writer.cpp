#include "bucket/bucket_writer.hpp"

#include <algorithm>
#include <exception>
#include <utility>

#include "bucket/bucket_lease.hpp"
#include "core/workers.hpp"

namespace ckptdb::engine {
namespace {

/// Unwinds a try that another writer has overtaken.
struct Overtaken : std::exception {};

}  // namespace

void BucketWriter::run(const OpenStore& store, OpenBucket& bucket,
                       const std::function<void(BucketWriter&)>& change) {
  store.check_writable();
  BucketWriter writer(store, bucket);
  const std::unique_ptr<BucketWriter, void (*)(BucketWriter*)> at_end(
      &writer, [](BucketWriter* ended) { ended->remove_unlisted_uploads(); });
  for (Contention contention(store.options, store.layout.log());; contention.pause()) {
    writer.start_from(*store.advising_repair([&] { return bucket.log.read(); }));
    try {
      change(writer);
      return;
    } catch (const Overtaken&) {
      continue;
    }
  }
}

/// Notes of damage move into the next record.
void BucketWriter::start_from(const LogRecord& record) {
  store_.check_identity(record.catalog.store);
  if (record.refusal) {
    throw Error(*record.refusal);
  }
  record_ = record;
  record_.catalog.damaged.merge(bucket_.log.noted_damage());
  is_changed_ = record_.catalog.damaged.size() != record.catalog.damaged.size();
  current_.emplace(store_, record_.catalog);
  lease_.reset();
  present_.clear();
}

/// A later try can use the upload of an earlier try, unless a clean-up may have deleted it.
std::uint64_t BucketWriter::generation_for(SnapshotId /*id*/, const ManifestDraft& draft) {
  const std::array<std::uint64_t, 3> parts{hash_of(*bytes_in(draft)).low, salt_, record_.clean_ups};
  return hash_of(std::as_bytes(std::span(parts))).low >> 3U;
}

void BucketWriter::set_object(SegmentObject object) {
  is_changed_ = is_changed_ || record_.object_of(object.segment) != object;
  record_.uploads.erase(object.segment);
  if (object.upload != 0) {
    record_.uploads.emplace(object.segment, object.upload);
  }
}

void BucketWriter::check_not_overtaken() {
  if (bucket_.log.read()->number != record_.number) {
    throw Overtaken();
  }
}

SegmentUses BucketWriter::lacking(SegmentUses wanted) {
  std::erase_if(wanted, [&](const auto& use) { return present_.contains(use.first); });
  SegmentUses lacked = bucket_.lacking(wanted, record_);
  for (const auto& use : wanted) {
    if (!lacked.contains(use.first)) {
      present_.insert(use.first);
    }
  }
  return lacked;
}

void BucketWriter::check_segments(const Change& change) {
  SegmentUses doubtful;
  for (const auto& [id, draft] : change.manifests) {
    doubtful.merge(Manifest(open_draft(draft, store_.layout.manifest(id))).read_segments());
  }
  if (change.lease != nullptr) {
    const auto& lease = dynamic_cast<const BucketLease&>(change.lease->hold());
    std::erase_if(doubtful, [&](const auto& use) { return lease.vouches_for(use.first, record_); });
  }
  if (const SegmentUses lacked = lacking(std::move(doubtful)); !lacked.empty()) {
    check_not_overtaken();
    fail(ErrorCode::Conflict,
         "{} was deleted while a new snapshot that needs it was being written, so nothing was "
         "committed; try again",
         quote(store_.segments->path_of(lacked.begin()->first).native()));
  }
}

void BucketWriter::add_files(const Change& change) {
  check_segments(change);
  std::vector<ManifestId> fresh;
  for (const auto& entry : change.manifests) {
    if (uploaded_.insert(entry.first).second) {
      fresh.push_back(entry.first);
    }
  }
  run_at_once(fresh.size(), kRequestsAtOnce, [&](std::size_t at) {
    const auto& bytes = bytes_in(change.manifests.at(fresh[at]));
    bucket_.objects.write(store_.layout.manifest(fresh[at]), *bytes);
    bucket_.manifests.remember(fresh[at], bytes);
  });
  lease_ = change.lease != nullptr ? std::optional(change.lease->id()) : std::nullopt;
  if (change.commit != nullptr) {
    Catalog catalog = record_.catalog;
    apply_commit(catalog, change.manifests.begin()->first, *change.commit);
    replace_catalog(catalog);
  }
}

void BucketWriter::replace_catalog(const Catalog& catalog) {
  if (catalog == record_.catalog && !is_changed_) {
    return;
  }
  LogRecord next = record_;
  next.catalog = catalog;
  for (const ManifestId id : record_.catalog.manifests()) {
    if (!catalog.lists(id)) {
      next.unlisted[id] = {wall_time(), grace_};
    }
  }
  append(std::move(next));
}

void BucketWriter::append(LogRecord next) {
  // A lease's id in the log tells clean-up that the lease has ended, even if its object stays.
  const std::uint64_t writer = std::exchange(lease_, std::nullopt).value_or(random_number());
  bucket_.claims.begin_try(record_, next.catalog, writer);
  std::set<ManifestId> if_overtaken = uploaded_;
  std::erase_if(uploaded_, [&](ManifestId id) { return next.catalog.lists(id); });
  const bool has_won = bucket_.log.try_append(next, writer, store_.options);
  bucket_.claims.end_tries(*bucket_.log.last());
  if (!has_won) {
    uploaded_ = std::move(if_overtaken);
    throw Overtaken();
  }
  start_from(next);
}

void BucketWriter::remove_unlisted_uploads() noexcept {
  try {
    std::vector<Path> paths;
    for (const ManifestId id : uploaded_) {
      paths.push_back(store_.layout.manifest(id));
    }
    bucket_.objects.remove(paths);
  } catch (const std::exception&) {
    return;  // A clean-up will.
  }
}

}  // namespace ckptdb::engine
