#include <algorithm>
#include <cmath>

#include "torchsharp/optimizers.hpp"
#include "torchsharp/tensors.hpp"

namespace ckptdb::formats::torchsharp {
namespace {

using Record = StoredOptimizer::Record;

template <typename T>
void write_number(OutputFile& out, T number) {
  std::string bytes;
  append_fixed(bytes, number);
  out.add(bytes);
}

/// One item of a tensor that is all `value`.
std::string item_of(const TensorInfo& tensor, double value) {
  std::string item;
  if (value == 0) {
    item.resize(item_size(tensor.dtype));
  } else if (tensor.dtype == DType::Float32) {
    append_fixed(item, static_cast<float>(value));
  } else if (tensor.dtype == DType::Float64) {
    append_fixed(item, value);
  } else {
    unsupported("{} has never been stepped, and its state cannot be made up in {}",
                quote(tensor.name), dtype_name(tensor.dtype));
  }
  return item;
}

void write_group(const OptimizerLayout& layout, const Record& group, OutputFile& out) {
  const bool has_maximize = std::ranges::count(layout.group, "maximize", &Field::key) > 0;
  for (const char* option : {"maximize", "decoupled_weight_decay"}) {
    const bool is_kept =
        option == std::string_view("maximize") ? has_maximize : layout.name == "AdamW";
    if (!is_kept && group.is_set(option)) {
      unsupported("{} is set, and TorchSharp's {} has no such option",
                  quote(child_name(group.name, option)), layout.name);
    }
  }
  write_number(out, group.number(group.find("initial_lr") != nullptr ? "initial_lr" : "lr"));
  write_number(out, group.number("lr"));
  for (const Field& field : layout.group) {
    if (field.type == FieldType::Flag) {
      write_number(out, group.is_set(field.key));
    } else if (field.type == FieldType::RealPair) {
      write_number(out, group.number(field.key, 0));
      write_number(out, group.number(field.key, 1));
    } else {
      write_number(out, group.number(field.key));
    }
  }
}

void write_state(const OptimizerLayout& layout, const Record& state, OutputFile& out) {
  for (const Field& field : layout.state) {
    if (field.type == FieldType::Step) {
      // An integer is written as it is. No double holds every one.
      const Value* step = state.find(field.key);
      const bool is_exact = step != nullptr && step->is<std::int64_t>();
      write_number(out, is_exact ? *step->get_if<std::int64_t>()
                                 : std::int64_t{std::llround(state.number(field.key))});
    } else if (field.type == FieldType::Real) {
      write_number(out, state.number(field.key));
    } else {
      const bool is_there = field.type == FieldType::Tensor || state.find(field.key) != nullptr;
      if (field.type == FieldType::OptionalTensor) {
        write_number(out, is_there);
      }
      if (is_there) {
        write_tensor(out, state.tensor(field.key));
      }
    }
  }
}

void write_initial_state(const ExportView& snapshot, const OptimizerLayout& layout,
                         const Record& group, const std::string& parameter, OutputFile& out) {
  for (const Field& field : layout.state) {
    const double start = field.start.empty()  ? 0
                         : field.start == "1" ? 1
                                              : group.number(field.start);
    const bool is_optional = field.type == FieldType::OptionalTensor;
    if (field.type == FieldType::Step) {
      write_number(out, std::int64_t{0});
    } else if (field.type == FieldType::Real) {
      write_number(out, start);
    } else if (is_optional) {
      write_number(out, start != 0);
    }
    if (field.type == FieldType::Tensor || (is_optional && start != 0)) {
      const TensorInfo& like = snapshot.tensor(name_of_parameter(parameter));
      write_tensor_header(out, like);
      out.add(OutputFile::Repeated{item_of(like, is_optional ? 0 : start),
                                   byte_size(DType::UInt8, like.shape)});
    }
  }
}

}  // namespace

void write_optimizer(const ExportView& snapshot, const StoredOptimizer& optimizer,
                     OutputFile& out) {
  const auto layout =
      std::ranges::find(optimizer_layouts(), optimizer.class_name, &OptimizerLayout::torch_name);
  if (layout == optimizer_layouts().end()) {
    unsupported("the optimizer is {}, which TorchSharp cannot load", quote(optimizer.class_name));
  }
  write_string(out, layout->name);
  write_count(out, optimizer.groups.size());
  write_count(out, optimizer.parameters.size());
  for (const Record& group : optimizer.groups) {
    write_group(*layout, group, out);
  }
  for (const auto& [name, group, state] : optimizer.parameters) {
    state.is_empty() ? write_initial_state(snapshot, *layout, optimizer.groups[group], name, out)
                     : write_state(*layout, state, out);
  }
}

}  // namespace ckptdb::formats::torchsharp
