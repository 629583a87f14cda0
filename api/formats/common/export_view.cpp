#include "common/export_view.hpp"

#include "common/cast.hpp"
#include "common/cast_exemptions.hpp"
#include "common/gather.hpp"
#include "common/nodes.hpp"

namespace ckptdb::formats {

ExportView::ExportView(Snapshot snapshot, std::optional<DType> dtype)
    : stored_(std::move(snapshot)), dtype_(dtype) {
  if (!dtype) {
    return;
  }
  (void)export_dtype_named(dtype_name(*dtype));
  exempt_ =
      std::make_shared<const std::unordered_set<std::string>>(exempt_from_cast(stored_, *dtype));
}

TensorInfo ExportView::cast(TensorInfo tensor) const {
  if (dtype_ && can_be_cast(tensor.dtype) && !exempt_->contains(tensor.name)) {
    tensor.dtype = *dtype_;
  }
  return tensor;
}

Value ExportView::cast(const Value& node) const {
  if (const auto* tensor = node.get_if<TensorInfo>()) {
    return cast(*tensor);
  }
  return with_children(
      node, "", [&](const Value& child, const std::string& /*name*/) { return cast(child); });
}

Value ExportView::tree(const Selection& selection) const {
  return dtype_ ? cast(stored_.tree(selection)) : stored_.tree(selection);
}

void ExportView::read(std::string_view name, const Slice& slice, std::span<std::byte> out) const {
  const DType from = stored_.tensor(name).dtype;
  const DType to = tensor(name).dtype;
  if (from == to) {
    stored_.read(name, slice, out);
    return;
  }
  Bytes items(out.size() / item_size(to) * item_size(from));
  stored_.read(name, slice, items);
  cast_items(name, from, items, to, out);
}

void ExportView::stream(std::string_view name, const Snapshot::Sink& sink) const {
  constexpr std::uint64_t kItemsAtOnce = 1U << 20U;
  const DType from = stored_.tensor(name).dtype;
  const DType to = tensor(name).dtype;
  if (from == to) {
    stored_.stream(name, sink);
    return;
  }
  Bytes converted;
  stored_.stream(name, [&](std::span<const std::byte> piece) {
    while (!piece.empty()) {
      const auto items = piece.first(std::min(piece.size(), kItemsAtOnce * item_size(from)));
      converted.resize(items.size() / item_size(from) * item_size(to));
      cast_items(name, from, items, to, converted);
      sink(converted);
      piece = piece.subspan(items.size());
    }
  });
}

ByteSource ExportView::source_of(const std::string& name) const {
  const TensorInfo info = tensor(name);
  return by_slices(info.dtype, info.shape,
                   [view = *this, name](const Slice& slice, std::span<std::byte> out) {
                     view.read(name, slice, out);
                   });
}

}  // namespace ckptdb::formats

ckptdb::DType ckptdb::export_dtype_named(std::string_view name) {
  const std::string full = formats::in_lower_case(std::string(name));
  const auto dtype = full == "bf16"           ? DType::BFloat16
                     : full.starts_with("fp") ? find_dtype("float" + full.substr(2))
                                              : find_dtype(full);
  if (!dtype || !formats::can_be_cast(*dtype)) {
    throw Error(
        ErrorCode::InvalidArgument,
        "an export casts to float16, bfloat16, float32 or float64, and not to " + quote(name));
  }
  return *dtype;
}
