#include "read/segment_files.hpp"

#include <algorithm>
#include <utility>

#include "io/folder.hpp"

namespace ckptdb::engine {

std::shared_ptr<const File> SegmentFiles::open(SegmentId id) {
  constexpr std::size_t kMostOpen = 128;
  const std::scoped_lock lock(mutex_);
  auto known = open_.find(id);
  if (known == open_.end()) {
    if (open_.size() == kMostOpen) {
      open_.erase(std::ranges::min_element(open_, {},
                                           [](const auto& each) { return each.second.last_use; }));
    }
    File file = open_file(id);
    if (pattern_ == Pattern::Sequential) {
      file.expect_sequential_reads();
    } else if (pattern_ == Pattern::FromTheDisk) {
      file.read_from_the_disk();
    }
    known = open_.emplace(id, Open{std::make_shared<const File>(std::move(file))}).first;
  }
  known->second.last_use = ++uses_;
  return known->second.file;
}

File SegmentFiles::open_file(SegmentId id) {
  if (auto file =
          layout_ ? File::try_open(layout_->segment(id), File::Access::Read) : std::nullopt) {
    return std::move(*file);
  }
  layout_ = located().layout;
  return open_listed_file(layout_->segment(id));
}

void SegmentFiles::record_damage(std::span<const Extent> extents) {
  // A store that has lost all its pages must not be filled with notes.
  constexpr std::uint64_t kMostNotes = 4096;
  engine::record_damage(located(), extents,
                        damaged_extents_.fetch_add(extents.size()) < kMostNotes);
}

}  // namespace ckptdb::engine
