#include "bucket/bucket_history.hpp"

#include "bucket/bucket_clean_up.hpp"
#include "bucket/bucket_lease.hpp"
#include "bucket/bucket_writer.hpp"

namespace ckptdb::engine {
namespace {

std::uint64_t bytes_in(const BucketObjects& objects, const Path& folder) {
  std::uint64_t total = 0;
  for (const auto& [name, entry] : objects.list(folder)) {
    total += entry.size;
  }
  return total;
}

}  // namespace

SharedRecord BucketHistory::read_record(const OpenStore& store) const {
  SharedRecord record = store.advising_repair([&] {
    // A store with no UUID has only been located, and by its manifests if it has no log.
    SharedRecord found = store.uuid != Uuid{} ? bucket_->log.read() : bucket_->log.try_read();
    if (!found) {
      fail(ErrorCode::Corruption, "{} is missing", quote(store.layout.log().native()));
    }
    return found;
  });
  store.check_identity(record->catalog.store);
  return record;
}

Catalog BucketHistory::read_catalog(const OpenStore& store) const {
  Catalog catalog = read_record(store)->catalog;
  catalog.damaged.merge(bucket_->log.noted_damage());
  return catalog;
}

bool BucketHistory::has_removals(const OpenStore& /*store*/) const {
  const SharedRecord record = bucket_->log.last();
  return record->catalog.snapshots.size() + 1 < record->catalog.next_id;
}

StoredBytes BucketHistory::measure(const OpenStore& store) const {
  std::uint64_t data = bytes_in(bucket_->objects, store.layout.snapshots());
  for (const auto& [object, size] : bucket_->list_segments()) {
    data += size;
  }
  return {data, bytes_in(bucket_->objects, store.layout.log())};
}

std::unique_ptr<const Readable> BucketHistory::try_open_manifest(const OpenStore& /*store*/,
                                                                 ManifestId id,
                                                                 ManifestUse use) const {
  const SharedRecord record = bucket_->log.last();
  const bool is_removed = use == ManifestUse::Pin && record && !record->catalog.lists(id);
  return is_removed ? nullptr : bucket_->manifests.try_open(id);
}

std::vector<ManifestId> BucketHistory::list_manifests(const OpenStore& store) const {
  std::vector<ManifestId> ids;
  for (const auto& entry : bucket_->objects.list(store.layout.snapshots(), parse_manifest_name)) {
    ids.push_back(entry.first);
  }
  return ids;
}

std::set<Extent> BucketHistory::read_damage(const OpenStore& /*store*/) const {
  std::set<Extent> damaged = bucket_->log.noted_damage();
  if (const SharedRecord record = bucket_->log.last()) {
    damaged.insert(record->catalog.damaged.begin(), record->catalog.damaged.end());
  }
  return damaged;
}

void BucketHistory::change(const OpenStore& store,
                           const std::function<void(HistoryWriter&)>& change) const {
  BucketWriter::run(store, *bucket_, change);
}

std::unique_ptr<LeaseHold> BucketHistory::take_lease(const OpenStore& store,
                                                     const LeaseTerms& terms) const {
  return std::make_unique<BucketLease>(store, *bucket_, terms);
}

std::unique_ptr<LeaseHold> BucketHistory::try_join_lease(const OpenStore& store, LeaseId id) const {
  (void)read_record(store);  // For the damage, which the writer must not share.
  return bucket_->objects.size_of(store.layout.lease(id))
             ? std::make_unique<BucketLease>(*bucket_, id)
             : nullptr;
}

/// Rewrites that race are safe, since each checks what it replaces as it publishes.
Hold BucketHistory::wait_to_rewrite(const OpenStore& store) const {
  store.check_writable();
  return nullptr;
}

Hold BucketHistory::claim_branch(const OpenStore& store, const std::string& branch) const {
  store.check_writable();
  return bucket_->claims.claim(branch, *read_record(store));
}

void BucketHistory::clean_up(const OpenStore& store, Grace grace) const {
  clean_up_bucket(store, *bucket_, grace);
}

}  // namespace ckptdb::engine
