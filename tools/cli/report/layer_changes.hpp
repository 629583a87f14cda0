#pragma once

// Measures how far each layer of a model moved from one snapshot to the next, for the report's heat
// map. Every layer has one entry for each pair of successive snapshots.

#include <optional>
#include <string>
#include <vector>

#include "ckptdb/store.hpp"
#include "measure.hpp"
#include "progress_bar.hpp"

namespace ckptdb::cli {

struct LayerChanges {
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
[[nodiscard]] LayerChanges measure_layer_changes(const Store& store,
                                                 const std::vector<SnapshotInfo>& line,
                                                 const std::vector<std::string>& globs,
                                                 std::size_t most_columns, ProgressBar& bar);

}  // namespace ckptdb::cli
