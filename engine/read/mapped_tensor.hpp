#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ckptdb/options.hpp"
#include "read/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// A tensor's row-major bytes as private, writable memory. What it owns keeps their files pinned.
struct MappedTensor {
  std::shared_ptr<const TensorInfo> info;
  /// Owns `bytes`, and perhaps those of other tensors beside them.
  std::shared_ptr<void> memory{};
  std::span<std::byte> bytes{};
};

/// Maps long runs of raw pages, applies their patches, and copies in the rest. No two results
/// overlap.
[[nodiscard]] std::vector<std::shared_ptr<MappedTensor>> map_tensors(
    const std::shared_ptr<const PinnedSnapshot>& snapshot, std::span<const std::string> names,
    const MapOptions& options);

}  // namespace ckptdb::engine
