#include <algorithm>

#include "common/flat_tensors.hpp"
#include "common/nodes.hpp"
#include "paddle/state.hpp"
#include "pickle/writer.hpp"

namespace ckptdb::formats::paddle {
namespace {

std::string variable_of(const TensorInfo& tensor, const std::string& otherwise) {
  const auto* name = property_in<std::string>(tensor.attributes, kVariableName);
  return name != nullptr ? *name : otherwise;
}

Value as_numpy_has_it(const Value& node) {
  if (!node.is<TensorInfo>()) {
    return with_children(node, "", [](const Value& child, const std::string& /*name*/) {
      return as_numpy_has_it(child);
    });
  }
  TensorInfo tensor = *node.get_if<TensorInfo>();
  if (tensor.dtype == DType::UInt16 || tensor.dtype == DType::UInt32 ||
      tensor.dtype == DType::UInt64) {
    unsupported("{} is {}, which Paddle cannot hold", quote(tensor.name), dtype_name(tensor.dtype));
  }
  tensor.dtype = tensor.dtype == DType::BFloat16 ? DType::UInt16 : tensor.dtype;
  return tensor;
}

void write_state_dict(Dict entries, OutputFile& out) {
  Dict names;
  for (const auto& [key, value] : entries) {
    if (const auto* tensor = value.get_if<TensorInfo>()) {
      names.emplace_back(key, variable_of(*tensor, *key.get_if<std::string>()));
    }
  }
  entries.emplace_back(kNameTable, std::move(names));
  pickle::write_numpy_pickle(as_numpy_has_it(entries), out);
}

}  // namespace

void write_parameters(const ExportView& snapshot, const ExportOptions& options, OutputFile& out) {
  const Selection selection = weights_of(snapshot, options);
  const Value tree = snapshot.tree(selection);
  const auto is_tensor = [](const Child& child) { return child.value->is<TensorInfo>(); };
  if (selection.root.empty() && !std::ranges::all_of(children_in(tree), is_tensor)) {
    pickle::write_numpy_pickle(as_numpy_has_it(without_links(tree)), out);
    return;
  }
  Dict entries;
  for (const FlatTensor& tensor : flatten(snapshot, selection)) {
    entries.emplace_back(tensor.key, tensor.info);
  }
  write_state_dict(std::move(entries), out);
}

void write_optimizer_state(const ExportView& snapshot, const ExportOptions& options,
                           OutputFile& out) {
  const std::string root = options.root.value_or(std::string(kOptimizerKey));
  const Value tree = without_links(snapshot.tree({root, options.include}));
  if (entry_in(tree, "param_groups") != nullptr) {
    unsupported("{} is not Paddle's, and Paddle cannot load it", quote(root));
  }
  Dict entries;
  for (const Child& child : children_in(tree)) {
    if (child.key != "state") {
      entries.emplace_back(child.key, *child.value);
      continue;
    }
    for (const Child& parameter : children_in(*child.value)) {
      for (const Child& slot : children_in(*parameter.value)) {
        // A slot's own variable is named as its key was.
        const std::string key = fmt::format("{}_{}_0", parameter.key, slot.key);
        const auto* tensor = slot.value->get_if<TensorInfo>();
        entries.emplace_back(tensor != nullptr ? variable_of(*tensor, key) : key, *slot.value);
      }
    }
  }
  write_state_dict(std::move(entries), out);
}

}  // namespace ckptdb::formats::paddle
