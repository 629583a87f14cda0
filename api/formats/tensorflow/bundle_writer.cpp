#include "archive/checksums.hpp"
#include "common/progress_meter.hpp"
#include "tensorflow/bundle.hpp"
#include "tensorflow/strings.hpp"

namespace ckptdb::formats::tensorflow {

std::vector<OutputFile> plan_bundle(const ExportView& snapshot, const Bundle& bundle,
                                    const Path& prefix, const Progress& progress) {
  OutputFile data(shard_of(prefix, 0, 1));
  std::map<std::string, Entry> entries;
  for (const auto& [key, value] : bundle) {
    const std::uint64_t offset = data.size();
    const auto strings = encode_strings(value);
    const auto* tensor = value.get_if<TensorInfo>();
    if (key.empty() || key[0] == '\0' || (!strings && tensor == nullptr)) {
      unsupported("{} is no tensor, or no key, that TensorFlow can hold", quote(key));
    }
    strings ? data.add(strings->data) : data.add(*tensor);
    Entry& entry = entries[key] =
        strings ? strings->entry : Entry{kTensorTypes.code_of(*tensor), tensor->shape};
    entry.offset = offset;
    entry.size = data.size() - offset;
  }
  // One shard, little-endian, from version 1.
  Table table{{"", "\x08\x01\x1a\x02\x08\x01"}};
  ProgressMeter meter(progress, data.size());
  for (auto& [key, entry] : entries) {
    if (const auto* tensor = bundle.at(key).get_if<TensorInfo>()) {
      Crc32c crc;
      snapshot.stream(tensor->name, [&](std::span<const std::byte> piece) {
        crc.add(piece);
        meter.add(piece.size());
      });
      entry.checksum = crc.masked();
    }
    table[key] = entry.encode();
  }
  OutputFile index(with_suffix(prefix, ".index"));
  index.add(encode_table(table));
  return {std::move(data), std::move(index)};
}

}  // namespace ckptdb::formats::tensorflow
