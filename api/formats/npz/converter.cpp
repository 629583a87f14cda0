#include <algorithm>

#include "archive/zip_reader.hpp"
#include "archive/zip_writer.hpp"
#include "common/flat_tensors.hpp"
#include "common/nodes.hpp"
#include "converters.hpp"
#include "npz/array_file.hpp"

namespace ckptdb::formats::npz {
namespace {

constexpr std::string_view kSuffix = ".npz";
/// For the arrays that are not of numbers, which would keep the model from being exported.
constexpr const char* kOthersKey = "other";

bool is_array_name(const std::string& name) { return has_suffix(name, kArraySuffix); }

/// It goes by the name of the first entry, which a truncated file still has.
Match recognises(const Path& source) {
  constexpr std::uint64_t kNameSizeAt = 26;
  constexpr std::uint64_t kNameAt = 30;
  const std::string start = start_of_file(source, kNameAt + limits::kNameBytes);
  if (start.starts_with(kArrayMagic)) {
    return Match::ByContent;
  }
  const bool has_usual_name =
      std::filesystem::is_regular_file(source) && extension_of(source) == kSuffix;
  if (!ZipReader::starts(start)) {
    return has_usual_name ? Match::ByName : Match::No;
  }
  if (start.size() < kNameAt) {
    return has_usual_name ? Match::ByContent : Match::No;
  }
  const auto name_size = Cursor(Blob::of_text(start.substr(kNameSizeAt))).fixed<std::uint16_t>();
  return is_array_name(start.substr(kNameAt, name_size)) ? Match::ByContent : Match::No;
}

Value read_archive(const Blob& file, const ReadOptions& options) {
  const ZipReader zip(file, options);
  Dict tensors;
  Dict others;
  for (const std::string& name : zip.names()) {
    if (!is_array_name(name) || !is_utf8(name)) {
      unsupported("its entry {} is no array; unpack it first", quote(name));
    }
    const std::string key = name.substr(0, name.size() - kArraySuffix.size());
    const Blob entry = zip.find(name).value();
    Value array = about_part(
        name, [&] { return read_array(entry, child_name(kOthersKey, part_of_key(key))); });
    (array.is<Tensor>() ? tensors : others).emplace_back(key, std::move(array));
  }
  Dict state{{std::string(kModelKey), std::move(tensors)}};
  if (!others.empty()) {
    state.emplace_back(kOthersKey, std::move(others));
  }
  return state;
}

Checkpoint read(const Path& source, const ReadOptions& options) {
  return {about_file(source, "a file of NumPy", [&]() -> Value {
    const Blob file = Blob::of_file(source);
    if (file.start(kArrayMagic.size()) != kArrayMagic) {
      return read_archive(file, options);
    }
    const Value array = read_array(file, kOthersKey);
    return Dict{{array.is<Tensor>() ? std::string(kLoneTensorKey) : kOthersKey, array}};
  })};
}

void write(const ExportView& snapshot, const Destination& destination,
           const ExportOptions& options) {
  std::vector<OutputFile> entries;
  for (const FlatTensor& tensor : flatten(snapshot, weights_of(snapshot, options))) {
    write_array(tensor.info, entries.emplace_back(tensor.key + std::string(kArraySuffix)));
  }
  write_files(snapshot, {plan_zip(destination.file_name(), std::move(entries))}, destination.path,
              false, options.progress);
}

}  // namespace

const Converter kConverter{
    "npz", recognises,
    [](const Destination& to) { return !to.is_folder && extension_of(to.path) == kSuffix; }, read,
    write};

}  // namespace ckptdb::formats::npz
