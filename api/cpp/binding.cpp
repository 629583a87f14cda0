#include "ckptdb/internal/binding.hpp"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>
#include <vector>

#include "history/open_folder.hpp"
#include "io/folder.hpp"
#include "io/region.hpp"
#include "write/change_queue.hpp"
#include "write/parts.hpp"

namespace ckptdb {

using engine::ChangeQueue;
using engine::Outcome;

void BindingAccess::start_job(const Store& store, std::function<void()> work,
                              std::function<void(MarkAsSeen)> once_done) {
  ChangeQueue::Background job{
      [run = std::move(work)](const ChangeQueue::Place& /*place*/) {
        run();
        return SnapshotInfo();
      },
      [tell = std::move(once_done)](const std::shared_ptr<Outcome>& outcome) {
        tell([outcome] { outcome->mark_as_seen(); });
      }};
  ChangeQueue::start(store.changes_->reserve(), std::move(job));
}

void BindingAccess::wait_for_room(const Store& store) { (void)store.changes_->reserve(); }

std::unique_ptr<StagedParts> BindingAccess::stage_parts(const Store& store,
                                                        std::vector<TensorPart> parts,
                                                        const SaveOptions& options) {
  return engine::stage_parts(store.store_, store.changes_->staging_pool(), std::move(parts),
                             options);
}

void BindingAccess::flush(const Store& store, bool callbacks) { store.changes_->flush(callbacks); }

void BindingAccess::wait_for_all() { Outcome::wait_for_all(); }

bool BindingAccess::report_all() { return Outcome::report_all(); }

void BindingAccess::leave_failures_to_exit() { ChangeQueue::leave_failures_to_exit(); }

bool BindingAccess::try_read(const std::byte* from, std::span<std::byte> to) {
  return engine::try_copy_if_mapped(from, to);
}

void BindingAccess::make_shared_folder(const std::filesystem::path& folder) {
  const engine::Path path = engine::layout_at(folder).root();
  engine::make_folders(path, engine::Permissions::shared_by(path.parent_path()));
}

void BindingAccess::adopt_damage(const Store& store, const std::filesystem::path& other) {
  std::set<engine::Extent> damaged;
  // A store that cannot be read has no damage to pass on.
  try {
    damaged = engine::read_recorded_damage({.layout = engine::layout_at(other)});
  } catch (const Error&) {
    return;
  }
  if (!damaged.empty()) {
    const std::set<engine::Extent> known = engine::read_recorded_damage(*store.store_);
    std::vector<engine::Extent> news;
    std::ranges::set_difference(damaged, known, std::back_inserter(news));
    std::erase_if(news, [&](const engine::Extent& extent) {
      return !store.store_->segments->size_of(extent.segment);
    });
    engine::record_damage(*store.store_, news, /*as_notes=*/true);
  }
}

}  // namespace ckptdb
