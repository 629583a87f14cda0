#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace ckptdb::formats::torchsharp {

enum class FieldType : std::uint8_t {
  Real,
  RealPair,  ///< Two in the file, and a tuple in torch.
  Flag,
  Step,
  Tensor,
  OptionalTensor,
};

/// Of a group or of a parameter's state, in the order of the file and under torch's key.
struct Field {
  std::string_view key;
  FieldType type = FieldType::Real;
  /// For a parameter that has never stepped. An optional tensor is there if this option of its
  /// group is not zero. Anything else starts as that option; or as 1 for "1"; or as zero.
  std::string_view start{};
};

struct OptimizerLayout {
  std::string_view name;        ///< In the file.
  std::string_view torch_name;  ///< Of the class in torch.optim.
  std::vector<Field> group;     ///< After the initial and the current rate.
  std::vector<Field> state;
};

[[nodiscard]] std::span<const OptimizerLayout> optimizer_layouts();

}  // namespace ckptdb::formats::torchsharp
