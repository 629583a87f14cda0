#pragma once

// Reads and writes TorchSharp's optimizer files. A file is only values in a fixed order, so one
// layout of fields for each optimizer serves both directions.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/blob.hpp"
#include "common/output_plan.hpp"
#include "common/stored_optimizer.hpp"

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

/// An optimizer's file. It names no parameter, and does not say how many each group has.
class OptimizerFile {
 public:
  /// Whether a file starts with the name of one.
  [[nodiscard]] static bool starts(std::string_view start);

  explicit OptimizerFile(Cursor& in);

  /// The names of its parameters, if the model's tensors, in their order, match them in only one
  /// way.
  [[nodiscard]] std::optional<List> names_in(const Value& model) const;
  /// In the training layout. With no names, the parameters are numbered.
  [[nodiscard]] Value tree(const std::optional<List>& names) const;

 private:
  std::string class_;
  std::vector<Dict> groups_;
  std::vector<Dict> states_;
};

/// A parameter that has never stepped gets its initial state, as in TorchSharp. Throws Unsupported
/// for an optimizer or an option that TorchSharp lacks.
void write_optimizer(const ExportView& snapshot, const StoredOptimizer& optimizer, OutputFile& out);

}  // namespace ckptdb::formats::torchsharp
