#pragma once

#include <vector>

#include "common/output_plan.hpp"
#include "tensorflow/bundle_reader.hpp"

namespace ckptdb::formats::tensorflow {

/// One shard, and then the index. It reads each tensor for its checksum, once it knows that all
/// fit. Throws Unsupported for one that does not.
[[nodiscard]] std::vector<OutputFile> plan_bundle(const Snapshot& snapshot, const Bundle& bundle,
                                                  const Path& prefix, const Progress& progress);

}  // namespace ckptdb::formats::tensorflow
