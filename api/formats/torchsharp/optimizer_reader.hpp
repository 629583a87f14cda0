#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/blob.hpp"

namespace ckptdb::formats::torchsharp {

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

}  // namespace ckptdb::formats::torchsharp
