#pragma once

// Flattens a snapshot's tree into tensors under dotted keys, for formats that hold only such a map.
// No two tensors get the same key.

#include <string>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats {

/// The attribute of a tensor of bytes that are quantized blocks: the name of their type in GGUF.
inline constexpr std::string_view kGgufType = "gguf.type";

/// Whether a format can say what such bytes mean.
enum class Blocks : std::uint8_t { Refuse, Keep };

struct FlatTensor {
  std::string key;  ///< The keys on its path as they were typed, joined by dots.
  TensorInfo info;
  /// Its row-major bytes, if it is only a view of the tensor that `info` names.
  ByteSource view{};
  /// Where the items of such a view lie in that tensor, counted in items.
  std::uint64_t view_offset = 0;
  Shape view_strides{};
};

/// What the options select. With no root, that is under "model" if the snapshot has tensors there.
[[nodiscard]] Selection weights_of(const ExportView& snapshot, const ExportOptions& options);

/// The selected tensors, for a format that holds nothing but a flat map of them. A tied tensor is
/// there under each of its names, and a module's non-persistent buffer is left out. Throws
/// Unsupported for any other value but none, for a cycle, and for two paths with one key.
[[nodiscard]] std::vector<FlatTensor> flatten(const ExportView& snapshot,
                                              const Selection& selection,
                                              Blocks blocks = Blocks::Refuse);

/// A batch norm's statistics are the usual tensors of a state dict that no optimizer has.
[[nodiscard]] inline bool is_running_statistic(std::string_view key) {
  return key.ends_with("running_mean") || key.ends_with("running_var");
}

}  // namespace ckptdb::formats
