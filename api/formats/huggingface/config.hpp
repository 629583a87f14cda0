#pragma once

#include <span>
#include <string>

#include "common/flat_tensors.hpp"

namespace ckptdb::formats::huggingface {

/// The text of a config.json, with its dtypes changed, or one added, where `from_pretrained`, which
/// casts every weight to them, would not give back these weights. All other bytes stay.
///
/// `is_own` says that Transformers wrote it for this very model, mixed dtypes and all.
[[nodiscard]] std::string with_dtype_of(std::span<const FlatTensor> weights,
                                        const std::string& config, bool is_own);

}  // namespace ckptdb::formats::huggingface
