#pragma once

// Lists the checkpoints in a run's folder in the order of their steps.

#include <vector>

#include "common/converter.hpp"
#include "step_names.hpp"

namespace ckptdb::formats {

/// Those without a step come last. A link to another of them is reported and left out, as is what
/// only has the name of one. Throws NotFound if there is none, and InvalidArgument if the names do
/// not give one order.
[[nodiscard]] std::vector<RunCheckpoint> checkpoints_of_run(const Path& folder,
                                                            const ReadOptions& options);

/// The files that a source may be made of: all below a folder, or those that share a file's prefix.
[[nodiscard]] std::vector<Path> files_of_source(const Path& source);

}  // namespace ckptdb::formats
