#include "common/lazy_copy.hpp"

#include <map>

#include "common/gather.hpp"
#include "common/nodes.hpp"

namespace ckptdb::formats {
namespace {

class LazyCopier {
 public:
  LazyCopier(const Snapshot& snapshot, std::string root)
      : snapshot_(snapshot), root_(std::move(root)) {}

  Value copy(const Value& node, const std::string& name) {
    if (const auto* link = node.get_if<Link>()) {
      return Link{child_name(root_, link->target)};
    }
    if (const auto* info = node.get_if<TensorInfo>()) {
      // One node in two places is a tie.
      Value& tensor = tensors_[info->tied_to];
      return tensor = tensor.is<None>() ? tensor_of(*info) : tensor;
    }
    return with_children(node, name, [&](const Value& child, const std::string& its_name) {
      return copy(child, its_name);
    });
  }

 private:
  [[nodiscard]] Value tensor_of(const TensorInfo& info) const {
    const auto read = [snapshot = snapshot_, name = info.name](const Slice& slice,
                                                               std::span<std::byte> out) {
      snapshot.read(name, slice, out);
    };
    return Tensor{info.dtype, info.shape, by_slices(info.dtype, info.shape, read), info.kind,
                  info.attributes};
  }

  const Snapshot& snapshot_;
  std::string root_;
  std::map<std::string, Value> tensors_;
};

}  // namespace

Value lazy_copy(const Snapshot& snapshot, const Value& tree, const std::string& name) {
  return LazyCopier(snapshot, name).copy(tree, name);
}

Attachments copy_of_attachments(const Snapshot& snapshot) {
  Attachments attachments;
  for (const std::string& name : snapshot.attachments()) {
    attachments[name] =
        Blob::of_text(std::string(text_in(snapshot.attachment(name)))).as_attachment();
  }
  return attachments;
}

Value tree_without(const Snapshot& snapshot, std::string_view key) {
  Value tree = snapshot.tree();
  const Value* unwanted = entry_in(tree, key);
  if (unwanted == nullptr) {
    return tree;
  }
  Dict kept;
  for (const auto& entry : *content_of(tree).get_if<Dict>()) {
    if (&entry.second != unwanted) {
      kept.push_back(entry);
    }
  }
  return kept;
}

}  // namespace ckptdb::formats
