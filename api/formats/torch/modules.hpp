#pragma once

// Gives the state dict of a module that was saved whole, by pickle or by TorchScript, without its
// class. A module may keep weights or other state outside its parameters and buffers, as a
// quantized one does, so such attributes are set aside and not lost.

#include <functional>
#include <optional>
#include <unordered_set>

#include "torch/tensors.hpp"

namespace ckptdb::formats::torch {

struct ModuleParts {
  pickle::NamedObjects entries{};  ///< Its own parameters, and then its persistent buffers.
  pickle::NamedObjects children{};
  pickle::NamedObjects others{};  ///< With the buffers that are not persistent.
  std::string type_name{};
};

/// Gives nothing for an object that is no module.
using FindParts = std::function<std::optional<ModuleParts>(const pickle::Object&)>;

/// For an instance of torch.nn.Module, which is known by its attributes.
[[nodiscard]] std::optional<ModuleParts> parts_of_pickled(const pickle::Pickle& pickle,
                                                          const pickle::Object& given);

class StateDictMaker {
 public:
  /// The first two must outlive this.
  StateDictMaker(pickle::ValueMaker& values, TensorMaker& tensors, FindParts find_parts)
      : values_(values), tensors_(tensors), find_parts_(std::move(find_parts)) {}

  /// Nothing if the object is no module.
  [[nodiscard]] std::optional<Value> make(const pickle::Object& object, const pickle::Place& place);

  /// What has been set aside, by the name of its module and its dotted path from there.
  [[nodiscard]] Dict make_attributes(const pickle::Place& place);

 private:
  struct Attribute {
    std::string path;
    const pickle::Object* object;
    bool is_programs_own;  ///< It is kept even if it has no tensor.
  };
  struct Walk {
    pickle::NamedObjects entries;
    std::vector<Attribute> others;
  };

  void add_module(const ModuleParts& module, const std::string& prefix, Walk& walk);
  bool has_new_tensor(const pickle::Object& attribute);

  pickle::ValueMaker& values_;
  TensorMaker& tensors_;
  FindParts find_parts_;
  std::unordered_set<const pickle::Object*> visited_;
  pickle::NamedObjects set_aside_;
};

}  // namespace ckptdb::formats::torch
