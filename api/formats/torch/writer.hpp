#pragma once

// Writes a state as torch.save does, in a form that torch.load takes with weights_only=True. A
// value that it would reject is written as plain data, and is reported.

#include "common/output_plan.hpp"

namespace ckptdb::formats::torch {

/// Tied tensors share a storage, and a module's non-persistent buffers are left out.
[[nodiscard]] OutputFile plan_file(const ExportView& snapshot, const Selection& selection,
                                   const Path& name, const ExportOptions& options);

}  // namespace ckptdb::formats::torch
