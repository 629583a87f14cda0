#include <algorithm>
#include <array>
#include <map>

#include "common/flat_tensors.hpp"
#include "common/output_plan.hpp"
#include "converters.hpp"
#include "gguf/header.hpp"
#include "gguf/reader.hpp"

namespace ckptdb::formats::gguf {
namespace {

constexpr std::string_view kSuffix = ".gguf";

Match recognises(const Path& source) {
  if (start_of_file(source, kMagic.size()) == kMagic) {
    return Match::ByContent;
  }
  return std::filesystem::is_regular_file(source) && extension_of(source) == kSuffix ? Match::ByName
                                                                                     : Match::No;
}

Header imported_header(const ExportView& snapshot) {
  if (!std::ranges::binary_search(snapshot.attachments(), kHeaderAttachment)) {
    unsupported(
        "only a model that was imported from GGUF can be exported as GGUF, since a program needs "
        "its metadata; export a Hugging Face folder, and convert that with llama.cpp");
  }
  return about_part(kHeaderAttachment, [&] {
    Cursor in(Blob::of_text(std::string(text_in(snapshot.attachment(kHeaderAttachment)))));
    return Header::read(in);
  });
}

/// Bytes are blocks of the type that was imported under their name, if their rows still fit it.
const TensorType* type_for(const TensorInfo& tensor, const TensorEntry* imported) {
  if (const TensorType* type = TensorType::of(tensor.dtype)) {
    return type;
  }
  if (imported == nullptr || imported->dtype() != tensor.dtype || tensor.shape.empty() ||
      tensor.shape.back() != imported->shape.back()) {
    unsupported(
        "{} is {}, which GGUF cannot hold, and is not the blocks of a tensor that was imported",
        quote(tensor.name), dtype_name(tensor.dtype));
  }
  return imported->type;
}

/// The key says what most of the weights are, and is 0, 1 or 32 if they are not quantized.
void note_cast(Header& header, DType dtype) {
  constexpr std::string_view kKey = "general.file_type";
  static const std::map<DType, std::uint32_t> kFileTypes{
      {DType::Float32, 0}, {DType::Float16, 1}, {DType::BFloat16, 32}};
  const auto is_now = [now = header.integer(kKey)](const auto& type) { return now == type.second; };
  if (kFileTypes.contains(dtype) && std::ranges::any_of(kFileTypes, is_now)) {
    *std::ranges::find(header.metadata, kKey, &Entry::key) =
        Entry::of(std::string(kKey), kFileTypes.at(dtype));
  }
}

/// llama.cpp takes any dtype only in the matrices that it multiplies by. It computes with vectors,
/// and with the matrices that have these words in their names, only in the dtype that it gave them.
bool keeps_its_dtype(const FlatTensor& tensor) {
  constexpr std::array kWords{".bias",
                              "norm",
                              "gate_inp",
                              "conv",
                              "pos_embd",
                              "position_embd",
                              "token_types",
                              "time_mix_",
                              "_lerp",
                              ".ssm_a.",
                              ".ssm_d.",
                              "rel_b",
                              "rel_pos",
                              "altup",
                              "laurel",
                              "patch_embd",
                              "per_layer_model_proj"};
  const std::string name = tensor.key + ".";
  return tensor.info.shape.size() <= 1 || std::ranges::any_of(kWords, [&](const char* word) {
           return name.find(word) != std::string::npos;
         });
}

void write(const ExportView& snapshot, const Destination& destination,
           const ExportOptions& options) {
  Header header = imported_header(snapshot);
  std::map<std::string, TensorEntry> imported;
  for (TensorEntry& entry : std::exchange(header.tensors, {})) {
    imported.emplace(entry.name, entry);
  }
  if (snapshot.cast_to()) {
    note_cast(header, *snapshot.cast_to());
  }
  const ExportView uncast = snapshot.without_cast();
  const std::uint64_t alignment = header.alignment();
  OutputFile data("");
  for (const FlatTensor& each : flatten(snapshot, weights_of(snapshot, options), Blocks::Keep)) {
    const bool is_kept = keeps_its_dtype(each);
    const TensorInfo tensor = is_kept ? uncast.tensor(each.info.name) : each.info;
    const auto known = imported.find(each.key);
    header.tensors.push_back({each.key,
                              type_for(tensor, known != imported.end() ? &known->second : nullptr),
                              tensor.shape, data.size()});
    if (is_kept) {
      data.add(Blob{byte_size(tensor.dtype, tensor.shape), uncast.source_of(tensor.name)});
    } else {
      data.add(tensor);
    }
    data.pad_to(alignment);
  }
  OutputFile file(destination.file_name());
  file.add(header.encode());
  file.pad_to(alignment);
  file.add(data.size(),
           [&](const ExportView& from, const Snapshot::Sink& sink) { data.write(from, sink); });
  write_files(snapshot, {file}, destination.path, false, options.progress);
}

}  // namespace

const Converter kConverter{
    "gguf", recognises,
    [](const Destination& to) { return !to.is_folder && extension_of(to.path) == kSuffix; },
    [](const Path& source, const ReadOptions& /*options*/) { return read_files(source); }, write};

}  // namespace ckptdb::formats::gguf
