#include "write/lease.hpp"

#include <utility>

#include "io/folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {

Lease::Lease(const Layout& layout) : layout_(layout), file_(acquire()) {}

Lease::~Lease() {
  if (!file_.is_open()) {
    return;  // A forked child: the files are its parent's.
  }
  try_remove_file(layout_.new_manifest(id_));
  for (const SegmentId& segment : segments_) {
    try_remove_file(layout_.segment(segment));
  }
  try_remove_file(file_->path());
}

SegmentId Lease::name_segment() {
  const std::scoped_lock lock(mutex_);
  return segments_.emplace_back(SegmentId{id_, random_number()});
}

UninheritedFile Lease::acquire() {
  while (true) {
    id_ = random_number();
    auto file = UninheritedFile::try_open(layout_.lease(id_), File::Access::Create);
    // Until it is locked, clean-up may take it for a dead writer's and remove it.
    if (file && (*file)->try_lock(0, LockMode::Exclusive) && (*file)->still_has_its_name()) {
      return std::move(*file);
    }
  }
}

}  // namespace ckptdb::engine
