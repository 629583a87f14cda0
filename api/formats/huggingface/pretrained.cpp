#include "huggingface/pretrained.hpp"

#include <algorithm>

#include "common/folder_listing.hpp"
#include "common/gather.hpp"
#include "common/nodes.hpp"
#include "common/run_record.hpp"
#include "safetensors/reader.hpp"

namespace ckptdb::formats::huggingface {
namespace {

template <typename T>
const T& as(const Value* node) {
  const T* value = node != nullptr ? node->get_if<T>() : nullptr;
  if (value == nullptr) {
    malformed("the snapshot's record of what save_pretrained writes is malformed");
  }
  return *value;
}

std::uint64_t count_in(const Value* node) {
  const std::int64_t number = as<std::int64_t>(node);
  return static_cast<std::uint64_t>(number >= 0 ? number : as<std::int64_t>(nullptr));
}

Shape counts_in(const Value* node) {
  Shape counts;
  for (const Value& item : as<List>(node)) {
    counts.push_back(count_in(&item));
  }
  return counts;
}

FlatTensor view_of(const ExportView& snapshot, const std::string& key, const Value& view) {
  TensorInfo info = snapshot.tensor(as<std::string>(entry_in(view, "of")));
  if (info.shape != counts_in(entry_in(view, "whole"))) {
    unsupported("{} has changed its shape, so {} cannot be cut from it", quote(info.name),
                quote(key));
  }
  const Blob whole{byte_size(info.dtype, info.shape), snapshot.source_of(info.name)};
  info.shape = counts_in(entry_in(view, "shape"));
  const std::uint64_t offset = count_in(entry_in(view, "offset"));
  Shape strides = counts_in(entry_in(view, "strides"));
  Tensor part = strided_tensor(whole, info.dtype, info.shape, offset, strides);
  check_expansion(byte_size(info.dtype, info.shape), whole.size);
  return {key, std::move(info), std::get<ByteSource>(std::move(part.data)), offset,
          std::move(strides)};
}

FlatTensor tensor_for(const ExportView& snapshot, const std::string& key, const Value& source) {
  if (const auto* name = source.get_if<std::string>()) {
    return {key, snapshot.tensor(*name)};
  }
  const auto* converted = source.get_if<TensorInfo>();
  return converted != nullptr ? FlatTensor{key, *converted} : view_of(snapshot, key, source);
}

WeightsFile weights_file(const ExportView& snapshot, const std::string& name, const Value& entry) {
  if (!stays_in_folder(name) || !name.ends_with(safetensors::kFileSuffix)) {
    malformed("{} is not a safe name for a file of weights", quote(name));
  }
  WeightsFile file{name, {}, {}};
  for (const auto& [key, text] : as<Dict>(entry_in(entry, "metadata"))) {
    file.metadata[as<std::string>(&key)] = as<std::string>(&text);
  }
  for (const auto& [key, source] : as<Dict>(entry_in(entry, "tensors"))) {
    file.tensors.push_back(tensor_for(snapshot, as<std::string>(&key), source));
  }
  return file;
}

}  // namespace

std::optional<std::vector<WeightsFile>> recorded_weights(const ExportView& snapshot) {
  const std::optional<Value> record = recorded(snapshot, "pretrained");
  if (!record) {
    return std::nullopt;
  }
  std::vector<WeightsFile> files;
  for (const auto& [name, entry] : as<Dict>(&*record)) {
    files.push_back(weights_file(snapshot, as<std::string>(&name), entry));
  }
  return files;
}

}  // namespace ckptdb::formats::huggingface
