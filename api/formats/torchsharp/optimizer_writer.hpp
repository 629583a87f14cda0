#pragma once

#include "common/output_plan.hpp"
#include "common/stored_optimizer.hpp"

namespace ckptdb::formats::torchsharp {

/// A parameter that has never stepped gets its initial state, as in TorchSharp. Throws Unsupported
/// for an optimizer or an option that TorchSharp lacks.
void write_optimizer(const Snapshot& snapshot, const StoredOptimizer& optimizer, OutputFile& out);

}  // namespace ckptdb::formats::torchsharp
