#pragma once

// Reads and writes the pickles of paddle.save: .pdparams, .pdopt, or any nest of the two. Each
// tensor keeps the name of its variable, by which Paddle matches an optimizer to a layer.

#include "common/converter.hpp"
#include "common/output_plan.hpp"

namespace ckptdb::formats::paddle {

inline constexpr const char* kNameTable = "StructuredToParameterName@@";
/// The attribute of a tensor that keeps the name of its variable.
inline constexpr std::string_view kVariableName = "paddle.name";

/// An optimizer's is under "optimizer", in the training layout; a layer's is under "model"; and any
/// other is as it was.
[[nodiscard]] Checkpoint read_state(const Path& file);

void write_parameters(const ExportView& snapshot, const ExportOptions& options, OutputFile& out);
/// Only of an optimizer that came from Paddle, since its slots are not torch's.
void write_optimizer_state(const ExportView& snapshot, const ExportOptions& options,
                           OutputFile& out);

}  // namespace ckptdb::formats::paddle
