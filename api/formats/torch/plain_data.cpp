#include "torch/plain_data.hpp"

#include <algorithm>

#include "common/nodes.hpp"
#include "common/scalars.hpp"

namespace ckptdb::formats::torch {

namespace {

/// For an imported object that was made from one value, as an enum is, or from a path's parts.
std::optional<Value> scalar_for_record(const Tagged& record) {
  const auto* fields = record.content.get_if<Dict>();
  const List* arguments = fields != nullptr && fields->size() == 1 && (*fields)[0].first.is<None>()
                              ? sequence_in((*fields)[0].second)
                              : nullptr;
  const bool is_path = type_name_of(record).starts_with("pathlib.");
  if (arguments == nullptr) {
    return is_path && fields != nullptr && fields->empty() ? std::optional<Value>(".")
                                                           : std::nullopt;
  }
  const auto is_text = [](const Value& part) { return part.is<std::string>(); };
  if (is_path && std::ranges::all_of(*arguments, is_text)) {
    Path path;
    for (const Value& part : *arguments) {
      path /= *part.get_if<std::string>();
    }
    return path.native();
  }
  const bool is_single =
      arguments->size() == 1 && !(*arguments)[0].is<Tuple>() && is_plain_key((*arguments)[0]);
  return is_single ? std::optional((*arguments)[0]) : std::nullopt;
}

}  // namespace

std::string type_name_of(const Tagged& tagged) {
  const List* detail = sequence_in(tagged.extra);
  const Value& name = detail != nullptr && !detail->empty() ? (*detail)[0] : tagged.extra;
  const bool is_record = tagged.tag == kRecordTag || tagged.tag == "python.enum" ||
                         tagged.tag == "python.namedtuple" || tagged.tag == "torch.subclass";
  if (is_record && name.is<std::string>()) {
    return *name.get_if<std::string>();
  }
  if (tagged.tag.starts_with(kNumpyScalarTag)) {
    return "numpy." + tagged.tag.substr(kNumpyScalarTag.size());
  }
  constexpr std::string_view kStandard = "python.";
  return tagged.tag.substr(tagged.tag.starts_with(kStandard) ? kStandard.size() : 0);
}

std::optional<Value> scalar_for(const Tagged& tagged) {
  const Value& content = tagged.content;
  if (tagged.tag.starts_with(kNumpyScalarTag) && content.is<Bytes>()) {
    const auto dtype = find_dtype(tagged.tag.substr(kNumpyScalarTag.size()));
    return dtype ? number_in(*dtype, *content.get_if<Bytes>()) : content;
  }
  if (tagged.tag == kRecordTag) {
    return scalar_for_record(tagged);
  }
  if (tagged.tag == "python.enum") {
    for (const std::string_view field : {"value", "name"}) {
      if (const Value* found = entry_in(content, field); found != nullptr && !found->is<None>()) {
        return is_plain_key(*found) ? std::optional(*found) : std::nullopt;
      }
    }
  }
  return !content.is<Tuple>() && is_plain_key(content) ? std::optional(content) : std::nullopt;
}

bool is_plain_key(const Value& key) {
  if (const auto* tagged = key.get_if<Tagged>()) {
    return tagged->tag == "torch.dtype" || tagged->tag == "torch.device" ||
           tagged->tag == "torch.Size" || tagged->tag == "python.complex";
  }
  if (const auto* tuple = key.get_if<Tuple>()) {
    return std::ranges::all_of(tuple->items, is_plain_key);
  }
  return !key.is<Dict>() && !key.is<List>() && !key.is<Link>() && !key.is<TensorInfo>();
}

Value plain_key_for(const Value& key) {
  const auto* tagged = key.get_if<Tagged>();
  if (tagged == nullptr || is_plain_key(key)) {
    return key;
  }
  if (tagged->tag != kKeyTag) {
    return scalar_for(*tagged).value_or(content_of(key));
  }
  if (is_plain_key(tagged->extra)) {
    return tagged->extra;
  }
  const auto* inner = tagged->extra.get_if<Tagged>();
  return (inner != nullptr ? scalar_for(*inner) : std::nullopt).value_or(tagged->content);
}

}  // namespace ckptdb::formats::torch
