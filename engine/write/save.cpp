#include "write/save.hpp"

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/shape.hpp"
#include "core/tree.hpp"
#include "format/tensor_table.hpp"
#include "history/lookup.hpp"
#include "read/read_plan.hpp"
#include "write/box_writer.hpp"
#include "write/commit.hpp"

namespace ckptdb::engine {
namespace {

/// Whether one of `files` has this name, lies below it, or has the name of a folder above it.
bool is_displaced(const std::string& name, const Attachments& files) {
  for (Path path = name; path.has_relative_path(); path = path.parent_path()) {
    if (files.contains(path.native())) {
      return true;
    }
  }
  const auto below = files.lower_bound(name + "/");
  return below != files.end() && below->first.starts_with(name + "/");
}

Attachments attachments_to_carry(const PinnedSnapshot& parent, const SaveOptions& options) {
  if (options.attachments && options.attachments->empty()) {
    return {};
  }
  std::vector<const TensorRecord*> records;
  succeeds_undamaged([&] { records = parent.manifest().attachments().all(); });
  std::erase_if(records, [&](const TensorRecord* record) {
    const std::string& name = record->info.name;
    return matches_any(options.drop_attachments, name) ||
           (options.attachments && is_displaced(name, *options.attachments));
  });
  Attachments attachments;
  for (const TensorRecord* record : records) {
    const ByteSource read = [&parent, record](std::uint64_t offset, std::span<std::byte> out) {
      ReadPlan plan(parent);
      plan.add(*record, {{offset, offset + out.size()}},
               Tensor::view(DType::UInt8, {out.size()}, out));
      plan.run({});
    };
    succeeds_undamaged([&] {
      ReadPlan check(parent);
      check.add_check(parent.attachment(record->info.name));
      check.run({});
      attachments[record->info.name] = {.shape = record->info.shape, .data = read};
    });
  }
  return attachments;
}

std::vector<NamedTensor> list_attachments(const Attachments& attachments) {
  std::vector<NamedTensor> files;
  for (const auto& [name, file] : attachments) {
    check_attachment_name(name);
    if (file.dtype != DType::UInt8 || file.shape.size() != 1) {
      fail(ErrorCode::InvalidArgument, "the attachment {} is {}, not a string of bytes",
           quote(name), describe_type(file.dtype, file.shape));
    }
    if (const auto below = attachments.lower_bound(name + "/");
        below != attachments.end() && below->first.starts_with(name + "/")) {
      fail(ErrorCode::InvalidArgument, "the attachment {} cannot also be a folder", quote(name));
    }
    files.push_back({name, &file, files.size()});
  }
  return files;
}

/// Adds the boxes that have to be written to `boxes`.
TensorTableBuilder table_of(const std::vector<NamedTensor>& tensors, std::vector<BoxToWrite>& boxes,
                            WrittenElsewhere& elsewhere) {
  TensorTableBuilder table(tensors.size());
  for (const auto& [name, tensor, holder] : tensors) {
    TensorRecord& record = table.add(tensor, {name, tensors[holder].name, tensor->dtype,
                                              tensor->shape, tensor->kind, tensor->attributes});
    if (auto written = elsewhere.boxes.extract(tensor)) {
      record.boxes = std::move(written.mapped());
    } else if (!record.is_tied() && byte_size(tensor->dtype, tensor->shape) > 0) {
      record.boxes.push_back(make_box(tensor->dtype, Shape(tensor->shape.size()), tensor->shape));
      boxes.push_back({record.info.name, record.boxes.data(), tensor});
    }
  }
  return table;
}

/// The store's newest snapshot if it was saved on the branch, which may have been moved back since.
/// Otherwise the head, unless the branch was only pointed at that.
std::optional<SnapshotId> last_save_on(const History& history, const std::string& branch) {
  const SnapshotId head = history.target_of(branch, RefKind::Branch).value_or(0);
  for (const SnapshotId id : {history.next_id() - 1, head}) {
    if (const auto entry = history.find_snapshot(id); entry && entry->info.branch == branch) {
      return id;
    }
  }
  return std::nullopt;
}

}  // namespace

Parent Parent::pin(const StoreFolder& store, const SaveOptions& options) {
  Parent parent;
  std::optional<SnapshotId> last;
  try {
    parent.snapshot = PinnedSnapshot::open_chosen(store, [&](const History& history) {
      parent.id.reset();
      parent.id = parent_for(history, options);
      last = last_save_on(history, options.branch);
      parent.scrub_turn = history.next_id();
      return parent.id;
    });
  } catch (const Error& error) {
    // A damaged parent must not cost a new checkpoint.
    if (error.code() != ErrorCode::Corruption || !parent.id) {
      throw;
    }
  }
  // Each branch has a round of its own, since ids would skip the turns that other branches take.
  succeeds_undamaged([&] {
    const auto saved = last == parent.id || !last
                           ? parent.snapshot
                           : PinnedSnapshot::open_unless_removed(store, *last);
    if (const auto turn = last && saved ? saved->manifest().effects().scrub_turn : std::nullopt) {
      parent.scrub_turn = *turn + 1;
    }
  });
  return parent;
}

ParentPages Parent::base_for(const SaveOptions& options, ScrubTurns turns,
                             const std::set<SegmentId>* to_vacate) const {
  return snapshot && !options.full
             ? ParentPages(*snapshot, options.encoding,
                           ParentPages::lost_segments(*snapshot, turns), to_vacate)
             : ParentPages(options.encoding);
}

Save::Save(Value state, SaveOptions options, WrittenElsewhere elsewhere)
    : state_(std::move(state)),
      options_(std::move(options)),
      elsewhere_(std::move(elsewhere)),
      tensors_(table_of(list_tensors(state_), boxes_, elsewhere_)),
      tree_(tensors_.encode_tree_of(state_)) {
  check_options(options_);
  if (options_.attachments) {
    attachments_ = table_of(list_attachments(*options_.attachments), boxes_, elsewhere_);
  }
}

SnapshotInfo Save::commit(const StoreFolder& store, const Captured* captured) {
  // The pin keeps what is shared alive until the new manifest does.
  const Parent parent = Parent::pin(store, options_);
  Lease lease(store);
  return commit(store, parent, lease, captured);
}

SnapshotInfo Save::commit(const StoreFolder& store, const Parent& parent, Lease& lease,
                          const Captured* captured, std::shared_ptr<const PinnedSnapshot>* pin) {
  std::vector<BoxToWrite> boxes = boxes_;
  const Attachments carried =
      parent.snapshot ? attachments_to_carry(*parent.snapshot, options_) : Attachments();
  TensorTableBuilder carried_table = table_of(list_attachments(carried), boxes, elsewhere_);
  const ScrubTurns turns{parent.scrub_turn, 1};
  const std::set<SegmentId>* to_vacate = captured != nullptr ? &captured->to_vacate : nullptr;
  const TakeStaged take_staged = captured != nullptr ? captured->take_staged : nullptr;
  const ParentPages base =
      boxes.empty() ? ParentPages(options_.encoding) : parent.base_for(options_, turns, to_vacate);
  WrittenBoxes written = write_boxes(
      boxes, lease, {store, base, !options_.full, options_.progress, turns, take_staged});
  written.add(elsewhere_.written);
  if (captured != nullptr) {
    captured->before_publishing();
  }
  std::vector<TensorRecord> attachments;
  const auto name_of = [](const TensorRecord& record) {
    return std::string_view(record.info.name);
  };
  std::ranges::merge(attachments_.sorted(), carried_table.sorted(), std::back_inserter(attachments),
                     {}, name_of, name_of);
  const Draft draft{encode_manifest_body(tree_, tensors_.sorted(), attachments, written.segments),
                    parent.id, written.bytes, parent.scrub_turn};
  return engine::commit(store, lease, draft, options_, {.pin = pin});
}

std::shared_ptr<const PinnedSnapshot> Save::commit_and_pin(const StoreFolder& store) {
  std::shared_ptr<const PinnedSnapshot> snapshot;
  const Parent parent = Parent::pin(store, options_);
  Lease lease(store);
  commit(store, parent, lease, nullptr, &snapshot);
  return snapshot;
}

}  // namespace ckptdb::engine
