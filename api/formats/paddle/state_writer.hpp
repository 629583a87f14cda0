#pragma once

#include "common/output_plan.hpp"

// Both throw Unsupported for what Paddle cannot hold.

namespace ckptdb::formats::paddle {

void write_parameters(const Snapshot& snapshot, const ExportOptions& options, OutputFile& out);
/// Only of an optimizer that came from Paddle, since its slots are not torch's.
void write_optimizer_state(const Snapshot& snapshot, const ExportOptions& options, OutputFile& out);

}  // namespace ckptdb::formats::paddle
