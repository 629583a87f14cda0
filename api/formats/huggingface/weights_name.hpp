#pragma once

// What the name of a file of weights says. The libraries have put a variant and a shard's number in
// several places, as in model.fp16-00001-of-00002.safetensors and
// model.safetensors.index.fp16.json.

#include <optional>
#include <string>
#include <tuple>

#include "common/file_names.hpp"

namespace ckptdb::formats::huggingface {

inline constexpr std::string_view kAdapterStem = "adapter_model";

/// Equal for all the files of the same weights, and ordered as from_pretrained prefers them.
struct WeightsId {
  Path folder;
  bool is_unusual;  ///< No library looks for this name.
  bool is_adapter;
  std::string variant;
  bool is_pickled;
  std::string stem;

  bool operator==(const WeightsId&) const = default;
  bool operator<(const WeightsId& other) const {
    return std::tie(folder, is_unusual, is_adapter, variant, is_pickled, stem) <
           std::tie(other.folder, other.is_unusual, other.is_adapter, other.variant,
                    other.is_pickled, other.stem);
  }
};

struct WeightsName {
  WeightsId id;
  bool is_index;
  bool is_shard;

  /// Nothing if it is no name of weights.
  [[nodiscard]] static std::optional<WeightsName> of(const Path& file);
};

}  // namespace ckptdb::formats::huggingface
