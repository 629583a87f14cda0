#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "edit/edited_state.hpp"
#include "write/commit.hpp"
#include "write/new_table.hpp"

namespace ckptdb::engine {

/// One commit of an edit, from the tree as it stands to a manifest. Until settle(), it changes
/// nothing in the state that a later commit depends on, so one that fails can be tried again.
class EditDraft {
 public:
  /// Throws InvalidArgument for a state that a snapshot cannot hold.
  EditDraft(EditedState& state, const Pin& parent);

  /// Those that have been handed out. They must be surveyed before write().
  [[nodiscard]] std::span<EditedTensor* const> open_tensors() const { return open_; }

  [[nodiscard]] Draft write(const StoreFolder& store, Lease& lease, const CommitOptions& options);

  /// Makes the state that of `snapshot`, which is this draft as it was published.
  void settle(const Pin& snapshot);

 private:
  struct Holder {
    Slot* slot;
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
  NewTable tensors_;
  Bytes encoded_tree_;
  std::vector<Holder> holders_;
  std::vector<EditedTensor*> open_;
  std::vector<BoxToWrite> boxes_;
  std::deque<BoxEdit> edits_;
  std::deque<Tensor> sources_;
};

}  // namespace ckptdb::engine
