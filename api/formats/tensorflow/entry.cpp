#include "tensorflow/entry.hpp"

#include "common/protobuf.hpp"

namespace ckptdb::formats::tensorflow {
namespace {

enum EntryField : std::uint8_t { kType = 1, kShape, kShard, kOffset, kSize, kChecksum, kSlices };

/// In the fewest bytes, big-endian, with as many of its top bits flipped, so that keys sort.
void append_ordered(std::string& key, std::int64_t number) {
  const auto size = static_cast<std::uint64_t>(number < 0 ? ~number : number);
  unsigned length = 1;
  while (length < 10 && size >> (7 * length - 1) != 0) {
    ++length;
  }
  for (unsigned byte = 0; byte < length; ++byte) {
    const unsigned flipped = std::min(8U, length - std::min(length, 8 * byte));
    key += static_cast<char>(number >> std::min(63U, 8 * (length - 1 - byte)) ^ 0xff00 >> flipped);
  }
}

}  // namespace

Entry Entry::decode(std::string_view message) {
  const ProtoMessage fields(message);
  const auto count = [&](EntryField field) {
    return static_cast<std::uint64_t>(fields.integer(field));
  };
  Entry entry{fields.integer(kType), {},           count(kShard),
              count(kOffset),        count(kSize), static_cast<std::uint32_t>(count(kChecksum))};
  fields.message(kShape).for_each(2, [&](const ProtoMessage& dim) {
    entry.shape.push_back(static_cast<std::uint64_t>(dim.integer(1)));
  });
  (void)byte_size(DType::UInt8, entry.shape);
  fields.for_each(kSlices, [&](const ProtoMessage& slice) {
    auto& extents = entry.slices.emplace_back();
    slice.for_each(1, [&](const ProtoMessage& extent) {
      extents.push_back({extent.integer(1), extent.has(2) ? extent.integer(2) : -1});
    });
  });
  return entry;
}

std::string Entry::encode() const {
  std::string dims;
  for (const std::uint64_t length : shape) {
    dims += proto_bytes(2, proto_integer(1, length));
  }
  return proto_integer(kType, type) + proto_bytes(kShape, dims) + proto_integer(kOffset, offset) +
         proto_integer(kSize, size) + proto_fixed32(kChecksum, checksum);
}

std::string slice_key(std::string_view name, std::span<const Entry::Extent> slice) {
  std::string key(1, '\0');
  for (const char letter : name) {
    key += letter;
    if (letter == '\0' || letter == '\xff') {
      key += static_cast<char>(~letter);
    }
  }
  key.append({'\0', '\1'});
  slice.empty() ? key.append(1, '\0') : key.append({'\1', static_cast<char>(slice.size())});
  for (const auto& [start, length] : slice) {
    append_ordered(key, start);
    append_ordered(key, length);
  }
  return key;
}

}  // namespace ckptdb::formats::tensorflow
