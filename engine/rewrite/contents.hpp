#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "format/manifest.hpp"
#include "index/store_folder.hpp"

namespace ckptdb::engine {

/// All that a manifest says of a state, in a form that can be changed and written again.
struct Contents {
  Bytes tree;
  std::vector<TensorRecord> tensors;      ///< In order of name.
  std::vector<TensorRecord> attachments;  ///< In order of name.

  [[nodiscard]] static Contents of(const Manifest& manifest);
  /// Without what the globs match, as thin() has it. Nothing if they match nothing.
  [[nodiscard]] static std::optional<Contents> thinned(const Manifest& manifest,
                                                       std::span<const std::string> globs);

  /// How many of the names of tensors in `other` this lacks.
  [[nodiscard]] std::uint64_t count_missing(const Manifest& other) const;
  /// The tensors in the order of the tree, which is how saves lay them out, then the attachments.
  [[nodiscard]] std::vector<TensorRecord*> in_stored_order();
  /// It reads every page table, to find the segments that are needed.
  [[nodiscard]] ManifestBody encode(const StoreFolder& store) const;
};

/// Of all the tensors and attachments, as they would be in memory.
[[nodiscard]] std::uint64_t logical_bytes(const Manifest& manifest);

}  // namespace ckptdb::engine
