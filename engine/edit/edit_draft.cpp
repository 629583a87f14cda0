#include "edit/edit_draft.hpp"

#include <unordered_map>
#include <utility>

#include "ckptdb/limits.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/tree.hpp"

namespace ckptdb::engine {
namespace {

std::size_t count_tensors(const Value& tree) {
  std::size_t count = 0;
  for_each_tensor(tree, [&](const std::string& name, const Value& /*node*/) {
    check_name_length(name);
    check_tensor_count(++count);
  });
  return count;
}

}  // namespace

EditDraft::EditDraft(EditedState& state, const Pin& parent)
    : state_(state), parent_(parent), tree_(state.tree()), tensors_(count_tensors(tree_)) {
  std::unordered_map<const Slot*, std::string> first_names;
  for_each_tensor(tree_, [&](const std::string& name, const Value& node) {
    const auto* listed = node.get_if<TensorInfo>();
    Slot& slot = state.slot_of(*listed);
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
  NewTable attachments(files.size());
  for (const TensorRecord* file : files) {
    carry(attachments.add(file, file->info), file->boxes);
  }
  const Base base = parent_ ? Base(*parent_, options.encoding) : Base(options.encoding);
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
  const Slot& slot = *holder.slot;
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

void EditDraft::settle(const Pin& snapshot) {
  for (Holder& holder : holders_) {
    Slot& slot = *holder.slot;
    if (std::exchange(slot.is_assigned, false)) {
      slot.memory = nullptr;
    } else if (holder.is_rewritten) {
      slot.memory->settle(parent_, holder.origin, snapshot, holder.written[0]);
    }
    slot.stored = std::move(holder.written);
  }
  state_.settle(tree_);
}

}  // namespace ckptdb::engine
