#pragma once

// Tensors that share memory without being tied, such as a weight and its transpose. If they were
// stored with values that disagree, filling one spoils the other, and that must not pass in
// silence.

#include <span>
#include <vector>

#include "history/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// A tensor, and the caller's memory that it is read into.
struct FilledTensor {
  const TensorRecord* holder;
  const Tensor* into;
};

/// For each tensor, whether its range of addresses meets another's, or its own items may overlap.
[[nodiscard]] std::vector<bool> find_overlaps(std::span<const FilledTensor> filled);

/// Throws InvalidArgument if filling one of these whole tensors has changed another. Only those
/// that find_overlaps() names are read again.
void check_overlaps(const PinnedSnapshot& snapshot, std::span<const FilledTensor> filled);

}  // namespace ckptdb::engine
