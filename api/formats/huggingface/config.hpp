#pragma once

// `from_pretrained` casts every weight to the dtypes in config.json, so an export corrects those
// dtypes, or adds one, where they would change a weight. All other bytes of the file stay.

#include <span>
#include <string>

#include "common/flat_tensors.hpp"

namespace ckptdb::formats::huggingface {

/// `is_own` says that Transformers wrote it for this very model, mixed dtypes and all.
[[nodiscard]] std::string with_dtype_of(std::span<const FlatTensor> weights,
                                        const std::string& config, bool is_own);

}  // namespace ckptdb::formats::huggingface
