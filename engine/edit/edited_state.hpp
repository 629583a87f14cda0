#pragma once

// The state of an open edit: its tree, and the data behind each tensor in it. Names that are tied
// share one TensorData.

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "codec/bytes.hpp"
#include "edit/edited_tensor.hpp"
#include "edit/edited_tree.hpp"
#include "read/mapping.hpp"

namespace ckptdb::engine {

struct TensorData {
  std::vector<Box> stored{};               ///< As last committed. Empty if new or of size 0.
  std::shared_ptr<EditedTensor> memory{};  ///< Null until the tensor is opened.
  /// Whether `memory` was filled from the caller's value and has not been handed out. A commit then
  /// treats the tensor as a save would, and frees the memory.
  bool is_assigned = false;
};

/// A snapshot's state as an edit has changed it. Each tensor in the tree is a TensorInfo, whose
/// `tied_to` is the key of its TensorData and whose `name` means nothing. The methods behave as
/// Transaction's do.
class EditedState {
 public:
  /// With a null snapshot, the state starts as an empty dict.
  explicit EditedState(const Pin& snapshot);

  [[nodiscard]] bool contains(std::string_view name) { return tree_.contains(name); }
  /// `base` is the snapshot that the stored boxes are in.
  [[nodiscard]] MappedTensor open(const Pin& base, std::string_view name);
  void create(std::string_view name, TensorInfo info);
  void set(std::string_view name, const Value& value);
  void erase(std::string_view name);
  void set_attributes(std::string_view name, const Properties& attributes);

  [[nodiscard]] Value tree() const { return tree_.build(); }
  [[nodiscard]] TensorData& data_of(const TensorInfo& node) { return data_.at(node.tied_to); }

  /// Whether anything but the contents of open tensors has changed since the last commit.
  [[nodiscard]] bool is_restructured() const { return is_restructured_; }

  /// Forgets the data that `tree`, which has just been committed, does not use.
  void drop_unused(const Value& tree);

 private:
  [[nodiscard]] Value& tensor_node(std::string_view name);
  [[nodiscard]] std::string add_data(TensorData data);
  [[nodiscard]] const std::string* key_of_mapping(const Tensor& tensor) const;

  EditedTree tree_;
  std::map<std::string, TensorData> data_;
  std::map<const std::byte*, TensorInfo> handed_out_;
  std::uint64_t added_ = 0;
  bool is_restructured_ = false;
};

/// Copies row-major `bytes` into a slice. Throws OutOfRange, or InvalidArgument unless the bytes
/// fill the slice exactly.
void write_slice(const MappedTensor& tensor, const Slice& slice, ByteView bytes);

}  // namespace ckptdb::engine
