#include "common/flat_tensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "common/nodes.hpp"
#include "common/run_record.hpp"

namespace ckptdb::formats {
namespace {

class Flattener {
 public:
  explicit Flattener(const std::string& root) : root_(root) {}

  void add(const Value& node, const std::string& name, const std::string& key) {
    if (++visited_ > limits::kTensors || open_.size() > limits::kTreeDepth) {
      refuse(name, "is reached by too many paths");
    }
    if (const auto* link = node.get_if<Link>()) {
      add(*containers_.at(link->target), name, key);
    } else if (const auto* tensor = node.get_if<TensorInfo>()) {
      add_tensor(*tensor, name, key);
    } else if (!node.is<None>()) {
      containers_.emplace(name, &node);
      if (!open_.insert(&node).second) {
        refuse(name, "closes a cycle");
      }
      add_content(node, name, key);
      open_.erase(&node);
    }
  }

  std::vector<FlatTensor> take() { return std::move(tensors_); }

 private:
  [[noreturn]] void refuse(const std::string& name, std::string_view problem) const {
    throw Error(
        ErrorCode::Unsupported,
        fmt::format("{} {}, which this format cannot hold; choose tensors with root or include, "
                    "or export the whole state to a .pt file",
                    quote(child_name(root_, name)), problem));
  }

  void add_tensor(const TensorInfo& tensor, const std::string& name, const std::string& key) {
    const auto [first, is_new] = name_by_key_.try_emplace(key, name);
    if (!is_new) {
      refuse(name,
             fmt::format("has the same flat name as {}", quote(child_name(root_, first->second))));
    }
    // A root that is itself a tensor has no path to be named by.
    tensors_.push_back({name.empty() ? root_.substr(root_.rfind('/') + 1) : key, tensor});
  }

  void add_content(const Value& node, const std::string& name, const std::string& key) {
    if (const auto* tagged = node.get_if<Tagged>()) {
      add(tagged->content, name, key);
    } else if (node.is<Dict>() || sequence_in(node) != nullptr) {
      for (const Child& child : children_in(node)) {
        add(*child.value, child_name(name, child.part),
            name.empty() ? child.key : key + "." + child.key);
      }
    } else {
      refuse(name, "is a value other than a tensor");
    }
  }

  const std::string& root_;
  std::unordered_map<std::string, const Value*> containers_;
  std::unordered_set<const Value*> open_;
  std::unordered_map<std::string, std::string> name_by_key_;
  std::vector<FlatTensor> tensors_;
  std::uint64_t visited_ = 0;
};

}  // namespace

Selection weights_of(const ExportView& snapshot, const ExportOptions& options) {
  const std::string model(kModelKey);
  const auto is_in_model = [&](const std::string& name) { return name.starts_with(model + "/"); };
  return {options.root                                         ? *options.root
          : std::ranges::any_of(snapshot.names(), is_in_model) ? model
                                                               : "",
          options.include};
}

std::vector<FlatTensor> flatten(const ExportView& snapshot, const Selection& selection,
                                Blocks blocks) {
  const Value tree = snapshot.tree(selection);
  Flattener flattener(selection.root);
  flattener.add(tree, "", "");
  std::vector<FlatTensor> tensors = flattener.take();
  // No state dict has these buffers, so a strict loader would refuse them.
  const std::vector<std::string> names = recorded_names(snapshot, "non_persistent");
  const std::unordered_set<std::string> left_out(names.begin(), names.end());
  std::erase_if(tensors, [&](const FlatTensor& tensor) {
    return tensor.info.name != selection.root && left_out.contains(tensor.info.name);
  });
  for (const FlatTensor& tensor : tensors) {
    const auto* type = property_in<std::string>(tensor.info.attributes, kGgufType);
    if (type != nullptr && blocks == Blocks::Refuse) {
      unsupported("{} is quantized as {}, which only GGUF can hold", quote(tensor.info.name),
                  quote(*type));
    }
  }
  return tensors;
}

}  // namespace ckptdb::formats
