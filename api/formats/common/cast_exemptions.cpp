#include "common/cast_exemptions.hpp"

#include <algorithm>
#include <array>
#include <functional>

#include "common/cast.hpp"
#include "common/nodes.hpp"

namespace ckptdb::formats {
namespace {

enum class Exempt : std::uint8_t { Nothing, Scalars, Everything };

bool is_model(const Child& child) { return child.key == kModelKey || child.key == "state_dict"; }

class ExemptFinder {
 public:
  explicit ExemptFinder(DType dtype) : dtype_(dtype) {}

  std::unordered_set<std::string> find(const Value& state) {
    const std::vector<Child> children = children_in(state);
    const bool has_model = std::ranges::any_of(children, is_model);
    visit_children(state, [&](const Child& child) {
      // A scalar beside the model is a count or a rate, which 16 bits cannot hold.
      return has_model && !is_model(child) ? Exempt::Scalars : Exempt::Nothing;
    });
    if (has_quantized_weights_) {
      exempt_.merge(scales_);
    }
    return std::move(exempt_);
  }

  /// Of all the tensors that find() has met.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

 private:
  void visit_children(const Value& node, const std::function<Exempt(const Child&)>& exempt_of) {
    const auto* tagged = node.get_if<Tagged>();
    const bool is_quantized =
        tagged != nullptr && (tagged->tag == "torch.quantized" || tagged->tag == "torch.subclass");
    const bool is_optimizer = entry_in(node, "param_groups") != nullptr;
    // Most of Adam's second moments are too small for float16.
    const Exempt least = is_quantized || (is_optimizer && dtype_ == DType::Float16)
                             ? Exempt::Everything
                         : is_optimizer ? Exempt::Scalars
                                        : Exempt::Nothing;
    for (const Child& child : children_in(node)) {
      const Exempt exempt = std::max(least, exempt_of(child));
      if (const auto* tensor = content_of(*child.value).get_if<TensorInfo>()) {
        visit_tensor(*tensor, exempt);
      } else {
        visit_children(*child.value, [&](const Child& /*child*/) { return exempt; });
      }
    }
  }

  void visit_tensor(const TensorInfo& tensor, Exempt exempt) {
    constexpr std::array kWordsForScales{"scale", "absmax", "quant_map", "zero", "SCB"};
    names_.push_back(tensor.name);
    const std::string last = tensor.name.substr(tensor.name.find_last_of("./") + 1);
    if (std::ranges::any_of(kWordsForScales, [&](const char* word) {
          return last.find(word) != std::string::npos;
        })) {
      scales_.insert(tensor.name);
    }
    const bool is_narrow = item_size(tensor.dtype) == 1 && tensor.dtype != DType::Bool;
    has_quantized_weights_ |= tensor.shape.size() > 1 && !can_be_cast(tensor.dtype) &&
                              (is_narrow || last.find("weight") != std::string::npos);
    const bool is_scalar = tensor.shape.empty() || (tensor.shape == Shape{1} && last == "step");
    if (exempt == Exempt::Everything || (exempt == Exempt::Scalars && is_scalar)) {
      exempt_.insert(tensor.name);
    }
  }

  DType dtype_;
  std::vector<std::string> names_;
  std::unordered_set<std::string> exempt_;
  std::unordered_set<std::string> scales_;
  bool has_quantized_weights_ = false;
};

}  // namespace

std::unordered_set<std::string> exempt_from_cast(const Snapshot& snapshot, DType dtype) {
  const Value state = snapshot.tree();
  std::unordered_set<std::string> exempt = ExemptFinder(dtype).find(state);
  for (const Child& child : children_in(state)) {
    if (is_model(child)) {
      // The model's own tree has what its links lead to.
      ExemptFinder finder(dtype);
      const auto in_model = finder.find(Dict{{child.key, snapshot.tree({child.part})}});
      for (const std::string& name : finder.names()) {
        if (!in_model.contains(name)) {
          exempt.erase(name);
        }
      }
    }
  }
  return exempt;
}

}  // namespace ckptdb::formats
