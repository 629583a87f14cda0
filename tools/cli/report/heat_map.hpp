#pragma once

// Draws the report's table of how much each layer changed between snapshots. All cells share one
// logarithmic scale of colour.

#include <string>

#include "report/layer_changes.hpp"

namespace ckptdb::cli {

/// A legend, and a table with a row for each layer. It needs two snapshots.
[[nodiscard]] std::string heat_map(const LayerChanges& layer_changes);

}  // namespace ckptdb::cli
