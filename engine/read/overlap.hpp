#pragma once

// Tensors that share memory without being tied, such as a weight and its transpose. If they were
// stored with values that disagree, filling one spoils the other, and that must not pass in
// silence.

#include <span>

#include "history/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// A whole tensor, and the caller's memory that it has been read into.
struct FilledTensor {
  const TensorRecord* holder;
  const Tensor* into;
};

/// Throws InvalidArgument if filling one of the tensors has changed another. Only tensors whose
/// ranges of addresses meet are read again.
void check_overlaps(const PinnedSnapshot& snapshot, std::span<const FilledTensor> filled);

}  // namespace ckptdb::engine
