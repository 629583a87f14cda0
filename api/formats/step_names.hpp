#pragma once

// Reads the steps of a run's checkpoints from their names. Names that are built alike form a
// series, and only one series can give a history its order.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats {

struct RunCheckpoint {
  Path source;
  std::optional<std::int64_t> step;
  std::string name;  ///< Without an extension.
};

/// What all the names of a series have in common. Empty for a name with no whole number.
[[nodiscard]] std::string series_of(const std::string& name);

/// Whether find_steps() would find an order for the names of these files and folders.
[[nodiscard]] bool has_steps(const std::vector<Path>& sources);

/// Gives a step to each checkpoint of the longest series. `folder` is for messages. Throws
/// InvalidArgument if there are several series, or if the numbers contradict each other.
void find_steps(const Path& folder, std::vector<RunCheckpoint>& checkpoints);

}  // namespace ckptdb::formats
