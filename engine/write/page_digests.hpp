#pragma once

// Hashing a save's pages ahead of the pipeline. A GPU's pages are all hashed first, where they lie,
// so that only those which have changed need cross. The host's pages are hashed first only
// where ranks compare them.

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "device/transfer.hpp"
#include "format/tensor_table.hpp"

namespace ckptdb::engine {

/// A tensor of the caller's, and its record, which has one box.
struct TensorToSave {
  TensorRecord* record;
  const Tensor* tensor;
  std::vector<PageDigest> digests{};  ///< One for each page, or none if it has not been hashed.

  [[nodiscard]] Box& box() const { return record->boxes[0]; }
};

/// Those of `digests`, which are for a whole box or empty, that belong to one of the box's tables.
[[nodiscard]] std::span<const PageDigest> digests_of(const TableRef& table,
                                                     std::span<const PageDigest> digests);

/// Throws Conflict unless the bytes that have arrived for a page have the hash that it had before.
/// For a page from a GPU, this checks the kernel and the copy at every save.
void check_arrived(const TableRef& table, const Hash& arrived, const Hash& expected);

/// Gives digests to the tensors on GPUs that have none, or to those of them that are `wanted`. The
/// devices work at the same time.
void hash_on_devices(std::span<TensorToSave> tensors,
                     const std::function<bool(const TensorToSave&)>& wanted = {});

/// Gives digests to the tensors that have none, after hash_on_devices() for those on GPUs.
/// `threads` is as in OpenOptions.
void hash_on_host(std::span<TensorToSave* const> tensors, unsigned threads);

}  // namespace ckptdb::engine
