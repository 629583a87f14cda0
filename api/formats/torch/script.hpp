#pragma once

// The modules of a TorchScript archive. Its pickle has each module's attributes, and only its
// source code tells which are parameters and buffers. Those two lists are read as text, and nothing
// is run.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "torch/modules.hpp"

namespace ckptdb::formats::torch {

class ScriptModules {
 public:
  /// Gives a file of the archive, such as "code/__torch__.py".
  using FindFile = std::function<std::optional<Blob>(const std::string& name)>;

  /// `pickle` must outlive this.
  ScriptModules(const pickle::Pickle& pickle, FindFile find_file)
      : pickle_(pickle), find_file_(std::move(find_file)) {}

  /// Nothing if the object is no module, or is one that has a form of its own for its state.
  [[nodiscard]] std::optional<ModuleParts> parts_of(const pickle::Object& object);

 private:
  /// By the name of each class of module in one file, its parameters and then its buffers.
  using Classes = std::map<std::string, std::vector<std::string>>;

  const std::vector<std::string>* entries_of(const pickle::Object& object);

  const pickle::Pickle& pickle_;
  FindFile find_file_;
  std::map<std::string, Classes> files_;
};

/// The list or dict that TorchScript has wrapped in a call, to note its type. Null for anything
/// else.
[[nodiscard]] const pickle::Object* without_type_tag(const pickle::Object& object);

}  // namespace ckptdb::formats::torch
