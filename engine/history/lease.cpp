#include "history/lease.hpp"

#include <utility>

#include "core/fail.hpp"
#include "history/store_lock.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {

namespace {

/// Every holder locks this byte, shared, and clean-up tests it.
constexpr std::uint64_t kWritersByte = 0;
constexpr std::uint64_t kCoordinatorByte = 1;

}  // namespace

// The coordinator of a lease for many writers never knows all of the lease's segments, so the lease
// is in doubt until the commit.
Lease::Lease(const StoreFolder& store, Writers writers)
    : store_(store), file_(acquire(writers)), is_in_doubt_(writers == Writers::Many) {}

Lease::Lease(const StoreFolder& store, LeaseId joined)
    : store_(store), id_(joined), file_(join()), is_own_(false) {}

Lease::~Lease() {
  if (!file_.is_open()) {
    return;  // In a forked child, the files belong to the parent process.
  }
  bool is_tidy = is_own_;
  for (const SnapshotId replaced : manifests_) {
    is_tidy = try_remove_file(store_.layout.new_manifest(id_, replaced)) && is_tidy;
  }
  for (const SegmentId& segment : segments_) {
    try {
      store_.segments->remove(segment);
    } catch (const std::exception&) {
      is_tidy = false;
    }
  }
  if (is_tidy && !is_in_doubt_) {
    try_remove_file(file_->path());
  }
}

SegmentId Lease::name_segment() {
  const std::scoped_lock lock(mutex_);
  return segments_.emplace_back(SegmentId{id_, random_number()});
}

void Lease::sync_segment_names() const {
  if (!segments_.empty()) {
    store_.segments->sync_names();
  }
}

Path Lease::write_manifest(ByteView header, const ManifestBody& body, SnapshotId replaced) {
  manifests_.insert(replaced);
  Path path = store_.layout.new_manifest(id_, replaced);
  write_checked_file(path, {header, body.bytes}, store_.layout.permissions());
  return path;
}

void Lease::check_in_place() const {
  if (!file_->still_has_its_name()) {
    fail(ErrorCode::Conflict, "{} was moved or replaced during the save, so nothing was committed",
         quote(store_.layout.root().native()));
  }
}

UninheritedFile Lease::acquire(Writers writers) {
  // Under the store's lock, which clean-up holds when it lists leases: a lease that clean-up saw
  // between being created and being locked would pass for a dead writer's.
  const auto lock = StoreLock::exclusive(store_);
  const Permissions permissions = store_.layout.permissions();
  while (true) {
    id_ = random_number();
    auto file = UninheritedFile::try_open(store_.layout.lease(id_), File::Access::Create);
    if (file && (*file)->try_lock(kWritersByte, LockMode::Shared) &&
        (writers == Writers::One || (*file)->try_lock(kCoordinatorByte, LockMode::Exclusive))) {
      permissions.give_to(**file);
      return std::move(*file);
    }
  }
}

/// If the coordinator still holds its byte after this writer has locked, the lease has never looked
/// dead.
UninheritedFile Lease::join() {
  auto file = UninheritedFile::try_open(store_.layout.lease(id_), File::Access::Read);
  if (!file || !(*file)->try_lock(kWritersByte, LockMode::Shared) ||
      !(*file)->is_locked_by_another(kCoordinatorByte)) {
    fail(ErrorCode::Conflict,
         "the commit that this part belongs to has ended, or the file system of {} does not share "
         "locks between machines",
         quote(store_.layout.root().native()));
  }
  return std::move(*file);
}

}  // namespace ckptdb::engine
