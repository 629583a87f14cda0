#pragma once

#include <string>

#include "report/movement.hpp"

namespace ckptdb::cli {

/// A legend, and a table with a row for each layer. It needs two snapshots.
[[nodiscard]] std::string heat_map(const Movement& movement);

}  // namespace ckptdb::cli
