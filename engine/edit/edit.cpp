#include "edit/edit.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/machine.hpp"
#include "edit/edit_draft.hpp"
#include "edit/survey.hpp"
#include "format/properties.hpp"
#include "index/lookup.hpp"

namespace ckptdb::engine {
namespace {

std::unique_ptr<Edit::Open> begin_edit(const StoreFolder& store, const EditOptions& options) {
  BranchClaim claim;
  const Pin base = PinnedSnapshot::open_chosen(store, [&](const History& history) {
    claim = BranchClaim::stake(history, options);
    return claim.start;
  });
  return std::make_unique<Edit::Open>(
      Edit::Open{claim, base, EditedState(base), base ? base->info().properties : Properties()});
}

}  // namespace

Edit::Edit(StoreFolder store, const EditOptions& options)
    : store_(std::move(store)),
      budget_(std::min(options.private_memory_budget, usable_memory() / 4)),
      process_(::getpid()) {
  store_.check_writable();
  open_ = begin_edit(store_, options);
}

std::optional<SnapshotInfo> Edit::commit(const CommitOptions& options, bool always) {
  return with_open([&](Open& edit) -> std::optional<SnapshotInfo> {
    const SnapshotInfo last = edit.base ? edit.base->info() : SnapshotInfo();
    const SaveOptions saving{.step = options.step ? options.step : last.step,
                             .properties = edit.properties,
                             .tag = options.tag,
                             .branch = edit.claim.branch,
                             .parent = last.id};
    check_options(saving);
    EditDraft draft(edit.state, edit.base);
    survey_tensors(store_, draft.open_tensors(), options.progress);
    if (!always && !edit.state.is_restructured() && same_bits(edit.properties, last.properties) &&
        std::ranges::none_of(draft.open_tensors(), &EditedTensor::has_changes)) {
      return std::nullopt;
    }
    flatten_dirtiest(draft.open_tensors(), budget_);
    query_history(store_, [&](const History& history) { edit.claim.check(history); });

    Lease lease(store_);
    Pin committed;
    const Conditions conditions{[&](const History& history) { edit.claim.check(history); },
                                &committed};
    const SnapshotInfo info =
        engine::commit(store_, lease, draft.write(store_, lease, options), saving, conditions);
    draft.settle(committed);
    edit.base = committed;
    edit.claim.head = info.id;
    return info;
  });
}

void Edit::close() {
  // In a child, another thread of the parent may have held the mutex at the fork.
  if (::getpid() == process_) {
    const std::scoped_lock lock(mutex_);
    open_ = nullptr;
  }
}

void Edit::check_process() const {
  if (::getpid() != process_) {
    fail(ErrorCode::InvalidArgument,
         "an edit belongs to the process that began it, and cannot be used after a fork");
  }
}

Edit::Open& Edit::checked_open() {
  if (!open_) {
    fail(ErrorCode::InvalidArgument, "the edit is closed");
  }
  return *open_;
}

}  // namespace ckptdb::engine
