#include "edit/edit.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/machine.hpp"
#include "core/names.hpp"
#include "core/tree.hpp"
#include "edit/edited_tensor.hpp"
#include "format/properties.hpp"
#include "format/tensor_table.hpp"
#include "history/lookup.hpp"
#include "write/save.hpp"

namespace ckptdb::engine {
namespace {

/// The branch that `ref` names; else the branch that its snapshot was saved on, if that snapshot is
/// still the head there; else main.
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
  const auto found = history.target_of(name, RefKind::Branch);
  if (found != head) {
    fail(ErrorCode::Conflict, "the branch {} has {} during the edit", quote(name),
         found ? fmt::format("moved to snapshot {}", *found) : "been deleted");
  }
}

namespace {

/// A box whose changes are known, so that a commit looks at no other page of its memory.
class EditSource final : public PageSource {
 public:
  /// `origin` is the box in the parent, or null for zeros. Without `memory` nothing has changed.
  EditSource(const Box* origin, const EditedTensor* memory) : origin_(origin), memory_(memory) {}

  void describe(OpenTable& table, SourceContext& context) override {
    table.edit = {origin_ != nullptr ? &origin_->tables[table.table] : nullptr, changes_in(table)};
    table.neighbours =
        origin_ != nullptr ? context.reader.pages_of(*origin_, table.table) : zeros_for(table);
    table.pages.resize(table.neighbours.size());
    table.bytes.resize(table.neighbours.size());
    const Paging& paging = table.box->paging;
    for (std::size_t at = 0; at < table.pages.size(); ++at) {
      if (table.change_of(at) == PageChange::None) {
        table.pages[at] = {.hash = table.neighbours[at].hash,
                           .sample = table.neighbours[at].sample};
      } else {
        const auto [offset, size] = paging.page_range(table.table, at);
        table.bytes[at] = memory_->bytes().subspan(offset, size);
        table.pages[at] = {.hash = memory_->hash_of_page(table.table, at),
                           .sample = sample_of(table.bytes[at], table.words().size)};
      }
    }
  }

  ByteView fetch(const OpenTable& table, std::size_t at, SourceContext& context) override {
    return context.reader.view(table.neighbours[at], table.size_of(at));
  }

  [[nodiscard]] std::uint64_t cost_of(const TableRef& table) const override {
    constexpr std::uint64_t kCostOfTable = 16 * kKiB;
    const auto changes = changes_in(table);
    const auto unchanged =
        static_cast<std::uint64_t>(std::ranges::count(changes, PageChange::None));
    return std::min(table.size(), kCostOfTable + (changes.size() - unchanged) * table.size_of(0));
  }

 private:
  [[nodiscard]] std::span<const PageChange> changes_in(const TableRef& table) const {
    return memory_ != nullptr ? memory_->changes_in(table.table) : std::span<const PageChange>();
  }

  static std::vector<Page> zeros_for(const TableRef& table) {
    std::vector<Page> zeros(table.page_count());
    for (std::size_t at = 0; at < zeros.size(); ++at) {
      zeros[at].hash = hash_of_zeros(table.size_of(at));
    }
    return zeros;
  }

  const Box* origin_;
  const EditedTensor* memory_;
};

/// One commit of an edit, from the tree as it stands to a manifest. Until rebase(), it changes
/// nothing in the state that a later commit depends on, so one that fails can be tried again.
class EditDraft {
 public:
  /// Throws InvalidArgument for a state that a snapshot cannot hold.
  EditDraft(EditedState& state, const Pin& parent);

  /// The tensors whose memory has been handed out. Their changes must be found before write().
  [[nodiscard]] std::span<EditedTensor* const> open_tensors() const { return open_; }

  [[nodiscard]] Commit write(Lease& lease, const SaveOptions& options);

  /// Makes the edit's state refer to `snapshot`, which is this draft as it was published.
  void rebase(const Pin& snapshot);

 private:
  struct Holder {
    TensorData* data;
    TensorRecord* record;
    std::vector<Box> written{};
    const Box* origin = nullptr;
    bool is_rewritten = false;  ///< Written from its memory, as one box.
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
  std::vector<TableJob> jobs_;
  std::deque<EditSource> edits_;
  std::deque<Tensor> views_;
  std::deque<TensorSource> whole_tensors_;  ///< The sources over `views_`.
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
    TensorData& data = state.data_of(*listed);
    const auto [first, is_first] = first_names.try_emplace(&data, name);
    TensorRecord& record = tensors_.add(listed, {name, first->second, listed->dtype, listed->shape,
                                                 listed->kind, listed->attributes});
    if (is_first && byte_size(listed->dtype, listed->shape) > 0) {
      holders_.push_back({&data, &record});
      if (data.memory && !data.is_assigned) {
        open_.push_back(data.memory.get());
      }
    }
  });
  encoded_tree_ = tensors_.encode_tree_of(tree_);
}

Commit EditDraft::write(Lease& lease, const SaveOptions& options) {
  for (Holder& holder : holders_) {
    list_boxes(holder);
  }
  const auto files =
      parent_ ? parent_->manifest().attachments().all() : std::vector<const TensorRecord*>();
  TensorTableBuilder attachments(files.size());
  for (const TensorRecord* file : files) {
    carry(attachments.add(file, file->info), file->boxes);
  }
  const ParentPages shareable = parent_ ? ParentPages(*parent_) : ParentPages();
  const WrittenTables written =
      write_tables(jobs_, lease, {shareable, options.progress, options.encoding});
  for (Holder& holder : holders_) {
    holder.written = holder.record->boxes;
  }
  Commit draft = commit_for(
      options, parent_ ? std::optional(parent_->info().id) : std::nullopt,
      encode_manifest_body(encoded_tree_, tensors_.sorted(), attachments.sorted(), written.needs),
      written.bytes);
  draft.effects.scrub_turn = parent_ ? parent_->manifest().effects().scrub_turn : std::nullopt;
  return draft;
}

void EditDraft::list_boxes(Holder& holder) {
  const TensorData& data = *holder.data;
  TensorRecord& record = *holder.record;
  const TensorInfo& info = record.info;
  const bool is_sharded = data.stored.size() > 1;
  if (!data.memory || (is_sharded && !data.memory->has_changes())) {
    carry(record, data.stored);
    return;
  }
  holder.is_rewritten = true;
  Box& box = record.boxes.emplace_back(data.memory->box());
  box.tables.resize(box.paging.table_count());
  if (data.is_assigned || is_sharded) {
    views_.push_back(Tensor::view(info.dtype, info.shape, data.memory->bytes()));
    add_jobs(jobs_, record, box, whole_tensors_.emplace_back(views_.back()));
  } else {
    holder.origin = data.stored.empty() ? nullptr : data.stored.data();
    add_jobs(jobs_, record, box, edits_.emplace_back(holder.origin, data.memory.get()));
  }
}

void EditDraft::carry(TensorRecord& record, const std::vector<Box>& stored) {
  record.boxes = stored;
  for (std::size_t at = 0; at < stored.size(); ++at) {
    add_jobs(jobs_, record, record.boxes[at], edits_.emplace_back(&stored[at], nullptr));
  }
}

void EditDraft::rebase(const Pin& snapshot) {
  for (Holder& holder : holders_) {
    TensorData& data = *holder.data;
    if (std::exchange(data.is_assigned, false)) {
      data.memory = nullptr;
    } else if (holder.is_rewritten) {
      data.memory->rebase(parent_, holder.origin, snapshot, holder.written[0]);
    }
    data.stored = std::move(holder.written);
  }
  state_.drop_unused(tree_);
}

std::unique_ptr<Edit::Open> begin_edit(const OpenStore& store, const EditOptions& options) {
  EditBranch branch;
  const Pin base = PinnedSnapshot::open_chosen(store, [&](const History& history) {
    branch = EditBranch::choose(history, options);
    return branch.start;
  });
  return std::make_unique<Edit::Open>(
      Edit::Open{branch, base, EditedState(base), base ? base->info().properties : Properties()});
}

}  // namespace

Edit::Edit(OpenStore store, const EditOptions& options)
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
                             .branch = edit.branch.name,
                             .parent = last.id,
                             .encoding = options.encoding,
                             .progress = options.progress};
    check_options(saving);
    EditDraft draft(edit.state, edit.base);
    find_changes(store_, draft.open_tensors(), options.progress);
    if (!always && !edit.state.is_restructured() && same_bits(edit.properties, last.properties) &&
        std::ranges::none_of(draft.open_tensors(), &EditedTensor::has_changes)) {
      return std::nullopt;
    }
    flatten_dirtiest(draft.open_tensors(), budget_);
    query_history(store_, [&](const History& history) { edit.branch.check(history); });

    Lease lease(store_, {.parent = edit.base.get()});
    Commit next = draft.write(lease, saving);
    next.revise = [&, check_save = std::move(next.revise)](const History& history,
                                                           Commit& revised) {
      check_save(history, revised);
      edit.branch.check(history);
    };
    const Pin committed = engine::commit(lease, std::move(next));
    draft.rebase(committed);
    edit.base = committed;
    edit.branch.head = committed->info().id;
    return committed->info();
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
