#include "write/save.hpp"

#include <memory>
#include <utility>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/shape.hpp"
#include "core/tree.hpp"
#include "index/lookup.hpp"
#include "read/read_plan.hpp"
#include "write/box_writer.hpp"
#include "write/commit.hpp"
#include "write/new_table.hpp"

namespace ckptdb::engine {
namespace {

struct Parent {
  std::optional<SnapshotId> id;
  std::shared_ptr<const PinnedSnapshot> snapshot;  ///< Null if there is none, or it is damaged.
};

Parent pin_parent(const StoreFolder& store, const SaveOptions& options) {
  for (std::optional<SnapshotId> missed;;) {
    Parent parent;
    query_history(store, [&](const History& history) { parent.id = parent_for(history, options); });
    try {
      if (parent.id) {
        parent.snapshot = PinnedSnapshot::open(store, *parent.id);
      }
      return parent;
    } catch (const Error& error) {
      // A damaged parent must not cost a new checkpoint.
      if (error.code() == ErrorCode::Corruption) {
        return parent;
      }
      // Otherwise it may have been removed just now, and then the branch has another head.
      if (error.code() != ErrorCode::NotFound || std::exchange(missed, parent.id) == parent.id) {
        throw;
      }
    }
  }
}

Attachments intact_attachments(const PinnedSnapshot& parent) {
  std::vector<const TensorRecord*> records;
  succeeds_undamaged([&] { records = parent.manifest().attachments().all(); });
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
      fail(ErrorCode::InvalidArgument, "the attachment {} is {}, not a string of bytes", cite(name),
           describe_type(file.dtype, file.shape));
    }
    if (const auto below = attachments.lower_bound(name + "/");
        below != attachments.end() && below->first.starts_with(name + "/")) {
      fail(ErrorCode::InvalidArgument, "the attachment {} cannot also be a folder", cite(name));
    }
    files.push_back({name, &file, files.size()});
  }
  return files;
}

/// Adds the boxes that have to be written to `boxes`.
NewTable table_of(const std::vector<NamedTensor>& tensors, std::vector<BoxToWrite>& boxes) {
  NewTable table(tensors.size());
  for (const auto& [name, tensor, holder] : tensors) {
    TensorRecord& record = table.add(tensor, {name, tensors[holder].name, tensor->dtype,
                                              tensor->shape, tensor->kind, tensor->attributes});
    if (!record.is_tied() && byte_size(tensor->dtype, tensor->shape) > 0) {
      record.boxes.push_back(make_box(tensor->dtype, Shape(tensor->shape.size()), tensor->shape));
      boxes.push_back({name, record.boxes.data(), tensor});
    }
  }
  return table;
}

}  // namespace

SnapshotInfo save(const StoreFolder& store, const Value& state, const SaveOptions& options) {
  check_options(options);
  const std::vector<NamedTensor> named_tensors = list_tensors(state);
  std::vector<BoxToWrite> boxes;
  NewTable tensors = table_of(named_tensors, boxes);
  const Bytes tree = tensors.encode_tree_of(state);

  // The pin keeps what is shared alive until the new manifest does.
  const Parent parent = pin_parent(store, options);
  const Attachments files = options.attachments ? *options.attachments
                            : parent.snapshot   ? intact_attachments(*parent.snapshot)
                                                : Attachments();
  const std::vector<NamedTensor> named_files = list_attachments(files);
  NewTable attachments = table_of(named_files, boxes);

  const Base base = parent.snapshot && !options.full ? Base(*parent.snapshot, options.encoding)
                                                     : Base(options.encoding);
  Lease lease(store);
  const WrittenBoxes written =
      write_boxes(boxes, lease, {store, base, !options.full, options.progress});
  const Draft draft{
      encode_manifest_body(tree, tensors.sorted(), attachments.sorted(), written.segments),
      parent.id, written.bytes};
  return commit(store, lease, draft, options);
}

}  // namespace ckptdb::engine
