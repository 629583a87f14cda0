#pragma once

#include <optional>

#include "common/converter.hpp"

// What paddle.save writes: .pdparams, .pdopt, or any nest of the two.

namespace ckptdb::formats::paddle {

inline constexpr const char* kNameTable = "StructuredToParameterName@@";
/// The attribute of a tensor that keeps the name of its variable.
inline constexpr std::string_view kVariableName = "paddle.name";

/// An optimizer's is under "optimizer", in the training layout; a layer's is under "model"; and any
/// other is as it was.
[[nodiscard]] Checkpoint read_state(const Path& file);

}  // namespace ckptdb::formats::paddle
