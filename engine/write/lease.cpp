#include "write/lease.hpp"

#include <utility>

#include "index/store_lock.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {

Lease::Lease(const StoreFolder& store) : layout_(store.layout), file_(acquire(store)) {}

Lease::~Lease() {
  if (!file_.is_open()) {
    return;  // A forked child: the files are its parent's.
  }
  bool is_tidy = try_remove_file(layout_.new_manifest(id_));
  for (const SegmentId& segment : segments_) {
    is_tidy = try_remove_file(layout_.segment(segment)) && is_tidy;
  }
  if (is_tidy && !is_in_doubt_) {
    try_remove_file(file_->path());
  }
}

SegmentId Lease::name_segment() {
  const std::scoped_lock lock(mutex_);
  return segments_.emplace_back(SegmentId{id_, random_number()});
}

UninheritedFile Lease::acquire(const StoreFolder& store) {
  // Under the store's lock, which clean-up holds when it looks: a lease that it saw between being
  // created and being locked would pass for a dead writer's.
  const auto lock = StoreLock::exclusive(store);
  while (true) {
    id_ = random_number();
    auto file = UninheritedFile::try_open(layout_.lease(id_), File::Access::Create);
    if (file && (*file)->try_lock(0, LockMode::Exclusive)) {
      return std::move(*file);
    }
  }
}

}  // namespace ckptdb::engine
