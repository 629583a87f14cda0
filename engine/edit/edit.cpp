#include "edit/edit.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ckptdb/limits.hpp"
#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/machine.hpp"
#include "core/names.hpp"
#include "core/tree.hpp"
#include "core/workers.hpp"
#include "edit/edited_tensor.hpp"
#include "format/properties.hpp"
#include "format/tensor_table.hpp"
#include "history/lookup.hpp"
#include "write/commit.hpp"
#include "write/page_encoder.hpp"

namespace ckptdb::engine {
namespace {

/// The branch that `ref` names; else the one that it was saved on, if it is still the head there;
/// else main.
std::string branch_of(const History& history, const Ref& ref) {
  if (const auto named = history.find_ref(ref.text()); named && named->kind == RefKind::Branch) {
    return ref.text();
  }
  const SnapshotInfo info = history.resolve(ref).info;
  const bool is_head = history.find_ref(info.branch) == RefTarget{RefKind::Branch, info.id};
  return is_head ? info.branch : std::string(kMainBranch);
}

}  // namespace

EditBranch EditBranch::choose(const History& history, const EditOptions& options) {
  const std::string branch = options.branch ? *options.branch
                             : options.ref  ? branch_of(history, *options.ref)
                                            : std::string(kMainBranch);
  check_ref_name(branch);
  const auto head = history.target_of(branch, RefKind::Branch);
  if (!options.ref) {
    return {branch, head ? head : history.target_of(kMainBranch, RefKind::Branch), head};
  }
  const SnapshotId start = history.resolve(*options.ref).info.id;
  if (head != start && (head || !options.branch)) {
    fail(ErrorCode::Conflict, "snapshot {} is not the head of {}, so editing it needs a new branch",
         start, quote(branch));
  }
  return {branch, start, head};
}

void EditBranch::check(const History& history) const {
  const auto found = history.target_of(branch, RefKind::Branch);
  if (found != head) {
    fail(ErrorCode::Conflict, "the branch {} has {} during the edit", quote(branch),
         found ? fmt::format("moved to snapshot {}", *found) : "been deleted");
  }
}

namespace {

/// Finds what has changed in each tensor, on all cores.
void find_changes(const StoreFolder& store, std::span<EditedTensor* const> tensors,
                  const Progress& progress);

/// After a survey: marks the extents with the most private memory to be stored raw and mapped
/// afresh, until the rest is within `budget`.
void flatten_dirtiest(std::span<EditedTensor* const> tensors, std::uint64_t budget);

void find_changes(const StoreFolder& store, std::span<EditedTensor* const> tensors,
                  const Progress& progress) {
  std::vector<std::pair<EditedTensor*, std::uint64_t>> jobs;
  std::vector<std::uint64_t> job_bytes;
  bool has_mappings = false;
  for (EditedTensor* tensor : tensors) {
    const Paging& paging = tensor->box().paging;
    has_mappings = has_mappings || paging.page_count() > 1;
    for (std::uint64_t table = 0; table < paging.table_count(); ++table) {
      jobs.emplace_back(tensor, table);
      job_bytes.push_back(paging.table_range(table).size);
    }
  }
  const auto page_map = has_mappings ? PageMap::try_open(store.layout.catalog()) : std::nullopt;
  Workers workers(store.options.threads, progress);
  workers.run(job_bytes, [&](Batch batch) {
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      jobs[at].first->find_changes(jobs[at].second, page_map ? &*page_map : nullptr);
      workers.finished(job_bytes[at]);
    }
  });
}

void flatten_dirtiest(std::span<EditedTensor* const> tensors, std::uint64_t budget) {
  // Each extent may end up as a mapping of its own.
  constexpr std::uint64_t kMostExtents = 4096;
  struct Candidate {
    double dirtiness;
    std::uint64_t private_bytes;
    EditedTensor* tensor;
    std::uint64_t first;
    std::uint64_t last;
  };
  std::vector<Candidate> candidates;
  std::uint64_t held = 0;
  for (EditedTensor* tensor : tensors) {
    const std::uint64_t pages = tensor->box().paging.page_count();
    const std::uint64_t length = round_up(divide_up(pages, kMostExtents), kPagesRewrittenTogether);
    for (std::uint64_t first = 0; first < pages; first += length) {
      const std::uint64_t last = std::min(pages, first + length);
      const std::uint64_t bytes = tensor->private_bytes(first, last);
      const double dirtiness = static_cast<double>(bytes) / static_cast<double>(last - first);
      candidates.push_back({dirtiness, bytes, tensor, first, last});
      held += bytes;
    }
  }
  std::ranges::stable_sort(candidates, std::greater<>(), &Candidate::dirtiness);
  for (auto next = candidates.begin(); held > budget; ++next) {
    next->tensor->flatten(next->first, next->last);
    held -= next->private_bytes;
  }
}

/// One commit of an edit, from the tree as it stands to a manifest. Until rebase(), it changes
/// nothing in the state that a later commit depends on, so one that fails can be tried again.
class EditDraft {
 public:
  /// Throws InvalidArgument for a state that a snapshot cannot hold.
  EditDraft(EditedState& state, const Pin& parent);

  /// Those that have been handed out. They must be surveyed before write().
  [[nodiscard]] std::span<EditedTensor* const> open_tensors() const { return open_; }

  [[nodiscard]] Draft write(const StoreFolder& store, Lease& lease, const CommitOptions& options);

  /// Makes the state that of `snapshot`, which is this draft as it was published.
  void rebase(const Pin& snapshot);

 private:
  struct Holder {
    TensorData* slot;
    TensorRecord* record;
    std::vector<Box> written{};
    const Box* origin = nullptr;
    bool is_rewritten = false;  ///< From its memory, as one box.
  };

  void list_boxes(Holder& holder);
  void carry(TensorRecord& record, const std::vector<Box>& stored);

  EditedState& state_;
  const Pin& parent_;
  Value tree_;
  TensorTableBuilder tensors_;
  Bytes encoded_tree_;
  std::vector<Holder> holders_;
  std::vector<EditedTensor*> open_;
  std::vector<BoxToWrite> boxes_;
  std::deque<BoxEdit> edits_;
  std::deque<Tensor> sources_;
};

std::size_t count_tensors(const Value& tree) {
  std::size_t count = 0;
  for_each_tensor(tree, [&](const std::string& name, const Value& /*node*/) {
    check_name_length(name);
    check_tensor_count(++count);
  });
  return count;
}

EditDraft::EditDraft(EditedState& state, const Pin& parent)
    : state_(state), parent_(parent), tree_(state.tree()), tensors_(count_tensors(tree_)) {
  std::unordered_map<const TensorData*, std::string> first_names;
  for_each_tensor(tree_, [&](const std::string& name, const Value& node) {
    const auto* listed = node.get_if<TensorInfo>();
    TensorData& slot = state.slot_of(*listed);
    const auto [first, is_first] = first_names.try_emplace(&slot, name);
    TensorRecord& record = tensors_.add(listed, {name, first->second, listed->dtype, listed->shape,
                                                 listed->kind, listed->attributes});
    if (is_first && byte_size(listed->dtype, listed->shape) > 0) {
      holders_.push_back({&slot, &record});
      if (slot.memory && !slot.is_assigned) {
        open_.push_back(slot.memory.get());
      }
    }
  });
  encoded_tree_ = tensors_.encode_tree_of(tree_);
}

Draft EditDraft::write(const StoreFolder& store, Lease& lease, const CommitOptions& options) {
  for (Holder& holder : holders_) {
    list_boxes(holder);
  }
  const auto files =
      parent_ ? parent_->manifest().attachments().all() : std::vector<const TensorRecord*>();
  TensorTableBuilder attachments(files.size());
  for (const TensorRecord* file : files) {
    carry(attachments.add(file, file->info), file->boxes);
  }
  const ParentPages base =
      parent_ ? ParentPages(*parent_, options.encoding) : ParentPages(options.encoding);
  const WrittenBoxes written = write_boxes(boxes_, lease, {store, base, true, options.progress});
  for (Holder& holder : holders_) {
    holder.written = holder.record->boxes;
  }
  return {encode_manifest_body(encoded_tree_, tensors_.sorted(), attachments.sorted(),
                               written.segments),
          parent_ ? std::optional(parent_->info().id) : std::nullopt, written.bytes,
          parent_ ? parent_->manifest().effects().scrub_turn : std::nullopt};
}

void EditDraft::list_boxes(Holder& holder) {
  const TensorData& slot = *holder.slot;
  TensorRecord& record = *holder.record;
  const TensorInfo& info = record.info;
  const bool is_sharded = slot.stored.size() > 1;
  if (!slot.memory || (is_sharded && !slot.memory->has_changes())) {
    carry(record, slot.stored);
    return;
  }
  holder.is_rewritten = true;
  Box& box = record.boxes.emplace_back(slot.memory->box());
  box.tables.resize(box.paging.table_count());
  if (slot.is_assigned || is_sharded) {
    sources_.push_back(Tensor::view(info.dtype, info.shape, slot.memory->bytes()));
    boxes_.push_back({info.name, &box, &sources_.back()});
  } else {
    holder.origin = slot.stored.empty() ? nullptr : slot.stored.data();
    edits_.push_back(slot.memory->edit_of(holder.origin));
    boxes_.push_back({info.name, &box, nullptr, &edits_.back(), info.dtype});
  }
}

void EditDraft::carry(TensorRecord& record, const std::vector<Box>& stored) {
  record.boxes = stored;
  for (std::size_t at = 0; at < stored.size(); ++at) {
    edits_.push_back({&stored[at]});
    boxes_.push_back(
        {record.info.name, &record.boxes[at], nullptr, &edits_.back(), record.info.dtype});
  }
}

void EditDraft::rebase(const Pin& snapshot) {
  for (Holder& holder : holders_) {
    TensorData& slot = *holder.slot;
    if (std::exchange(slot.is_assigned, false)) {
      slot.memory = nullptr;
    } else if (holder.is_rewritten) {
      slot.memory->rebase(parent_, holder.origin, snapshot, holder.written[0]);
    }
    slot.stored = std::move(holder.written);
  }
  state_.drop_unused(tree_);
}

std::unique_ptr<Edit::Open> begin_edit(const StoreFolder& store, const EditOptions& options) {
  EditBranch claim;
  const Pin base = PinnedSnapshot::open_chosen(store, [&](const History& history) {
    claim = EditBranch::choose(history, options);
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
    find_changes(store_, draft.open_tensors(), options.progress);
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
    draft.rebase(committed);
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
