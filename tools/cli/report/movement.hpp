#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ckptdb/store.hpp"
#include "measure.hpp"
#include "progress_bar.hpp"

namespace ckptdb::cli {

/// How far each layer moved from one snapshot to the next.
struct Movement {
  struct Layer {
    std::string name;
    /// One for each snapshot but the first. None where the two have no tensor of it in common.
    std::vector<std::optional<Change>> changes{};
  };

  std::vector<SnapshotInfo> snapshots;
  std::vector<Layer> layers;  ///< In the order of the newest snapshot's tree.
};

/// Over at most `most_columns` + 1 of `line`, evenly spaced. With no globs it takes the tensors
/// under "model", or failing that all. It reads each tensor that has changed, whole.
[[nodiscard]] Movement measure_movement(const Store& store, const std::vector<SnapshotInfo>& line,
                                        const std::vector<std::string>& globs,
                                        std::size_t most_columns, ProgressBar& bar);

}  // namespace ckptdb::cli
