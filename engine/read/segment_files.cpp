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
    File file = open_listed_file(layout_.segment(id));
    if (pattern_ == Pattern::Sequential) {
      file.expect_sequential_reads();
    }
    known = open_.emplace(id, Open{std::make_shared<const File>(std::move(file))}).first;
  }
  known->second.last_use = ++uses_;
  return known->second.file;
}

}  // namespace ckptdb::engine
