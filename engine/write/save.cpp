#include "write/save.hpp"

#include <algorithm>
#include <memory>
#include <numeric>
#include <unordered_map>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "core/shape.hpp"
#include "core/tree.hpp"
#include "format/properties.hpp"
#include "format/state_tree.hpp"
#include "index/lookup.hpp"
#include "read/read_plan.hpp"
#include "write/box_writer.hpp"
#include "write/commit.hpp"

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

/// A tensor table in the making: its records are in order of name, with boxes still to be written.
class NewTable {
 public:
  explicit NewTable(const std::vector<NamedTensor>& tensors)
      : tensors_(tensors), positions_(tensors.size()) {
    std::vector<std::size_t> by_name(tensors.size());
    std::iota(by_name.begin(), by_name.end(), 0);
    std::ranges::sort(by_name, {},
                      [&](std::size_t at) -> const std::string& { return tensors[at].name; });
    records_.reserve(tensors.size());
    for (const std::size_t at : by_name) {
      const Tensor& tensor = *tensors[at].tensor;
      check_properties(tensor.attributes);
      positions_[at] = records_.size();
      TensorRecord& record = records_.emplace_back();
      record.info = {tensors[at].name, tensors[tensors[at].holder].name,
                     tensor.dtype,     tensor.shape,
                     tensor.kind,      tensor.attributes};
      if (!record.is_tied() && byte_size(tensor.dtype, tensor.shape) > 0) {
        record.boxes.push_back(make_box(tensor.dtype, Shape(tensor.shape.size()), tensor.shape));
      }
    }
  }

  [[nodiscard]] std::span<const TensorRecord> records() const { return records_; }

  /// In the caller's order, which is the order that they are most likely to be read in.
  void list_boxes(std::vector<BoxToWrite>& boxes) {
    for (std::size_t at = 0; at < tensors_.size(); ++at) {
      for (Box& box : records_[positions_[at]].boxes) {
        boxes.push_back({tensors_[at].name, tensors_[at].tensor, &box});
      }
    }
  }

  [[nodiscard]] Bytes encode_tree_of(const Value& state) const {
    std::unordered_map<const Tensor*, std::size_t> by_node;
    for (std::size_t at = 0; at < tensors_.size(); ++at) {
      by_node.emplace(tensors_[at].tensor, positions_[at]);
    }
    return encode_tree(state, [&](const Value& node) { return by_node.at(node.get_if<Tensor>()); });
  }

 private:
  const std::vector<NamedTensor>& tensors_;
  std::vector<std::size_t> positions_;
  std::vector<TensorRecord> records_;
};

void check_options(const SaveOptions& options) {
  check_ref_name(options.branch);
  if (options.tag) {
    check_ref_name(*options.tag);
  }
  check_properties(options.properties);
}

}  // namespace

SnapshotInfo save(const StoreFolder& store, const Value& state, const SaveOptions& options) {
  check_options(options);
  const std::vector<NamedTensor> named_tensors = list_tensors(state);
  NewTable tensors(named_tensors);
  const Bytes tree = tensors.encode_tree_of(state);

  // The pin keeps what is shared alive until the new manifest does.
  const Parent parent = pin_parent(store, options);
  const Attachments files = options.attachments ? *options.attachments
                            : parent.snapshot   ? intact_attachments(*parent.snapshot)
                                                : Attachments();
  const std::vector<NamedTensor> named_files = list_attachments(files);
  NewTable attachments(named_files);

  std::vector<BoxToWrite> boxes;
  tensors.list_boxes(boxes);
  attachments.list_boxes(boxes);
  const Base base =
      parent.snapshot && !options.full ? Base(*parent.snapshot, options.encoding) : Base();
  Lease lease(store);
  const WrittenBoxes written =
      write_boxes(boxes, lease, {store, base, !options.full, options.progress});
  const Draft draft{
      encode_manifest_body(tree, tensors.records(), attachments.records(), written.segments),
      parent.id, written.bytes};
  return commit(store, lease, draft, options);
}

}  // namespace ckptdb::engine
