#pragma once

// Lays out what the ranks of a DeepSpeed engine have saved as a Checkpointer would have saved it,
// with whole tensors under the model's own names. The model gets the master weights.

#include <functional>
#include <string>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats::deepspeed {

/// Told of a part of the state that cannot be imported, and why.
using NoteLoss = std::function<void(const std::string& what)>;

/// `models` and `optimizers` are the contents of the files, by rank, and have no links. There is at
/// least one model. Throws Corruption or Unsupported.
[[nodiscard]] Checkpoint join_ranks(const std::vector<Value>& models,
                                    const std::vector<Value>& optimizers, bool is_stage_3,
                                    const NoteLoss& note_loss);

}  // namespace ckptdb::formats::deepspeed
