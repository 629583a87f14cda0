#pragma once

// `from_pretrained` casts every weight to the dtypes in config.json, so an export corrects those
// dtypes, or adds one, where they would change a weight. All other bytes of the file stay.

#include <span>
#include <string>

#include "common/flat_tensors.hpp"

namespace ckptdb::formats::huggingface {

inline constexpr std::string_view kConfig = "config.json";

/// The attribute of each weight of a folder that was imported with mixed dtypes. Its config is
/// right for those weights as it is.
inline constexpr std::string_view kCameWithConfig = "ckptdb.came_with_config";

/// The file from which a folder's config tells Transformers to load the weights. Empty if there is
/// no config, or it names none.
[[nodiscard]] std::string weights_named_in(const Path& folder);

/// The config with no such name, since an export gives the weights their usual one.
[[nodiscard]] std::string without_weights_name(std::string config);

/// `is_own` says that Transformers wrote it for this very model, mixed dtypes and all. `is_cast`
/// says that the user has chosen the weights' dtype, which the config then gets even if it is
/// narrower. Throws Unsupported for a cast of a quantized model.
[[nodiscard]] std::string with_dtype_of(std::span<const FlatTensor> weights,
                                        const std::string& config, bool is_own, bool is_cast);

}  // namespace ckptdb::formats::huggingface
