#include "tensorflow/strings.hpp"

#include <algorithm>

#include "archive/checksums.hpp"
#include "common/nodes.hpp"

namespace ckptdb::formats::tensorflow {
namespace {

constexpr const char* kVariantKey = ".VARIANT";

/// Strings have all their lengths first, then a checksum of those. Each variant has its own after
/// it.
EncodedStrings lay_out(Entry entry, const std::vector<std::string_view>& items) {
  std::string data;
  Crc32c crc;
  const auto add_checksum = [&] {
    append_fixed(data, crc.masked());
    crc.add_fixed(crc.masked());
  };
  for (const std::string_view item : items) {
    append_varint(data, item.size());
    if (entry.type == kVariantType) {
      crc.add_fixed(std::uint64_t{item.size()}).add(bytes_in(item));
      data += item;
      add_checksum();
    } else {
      crc.add_fixed(static_cast<std::uint32_t>(item.size()));
    }
  }
  if (entry.type == kStringType) {
    add_checksum();
    for (const std::string_view item : items) {
      crc.add(bytes_in(item));
      data += item;
    }
  }
  entry.size = data.size();
  entry.checksum = crc.masked();
  return {std::move(entry), std::move(data)};
}

Value nest(std::span<const std::uint64_t> shape, const std::string_view*& next) {
  if (shape.empty()) {
    return copy_of(*next++);
  }
  Tuple tuple;
  while (tuple.items.size() < shape[0]) {
    tuple.items.push_back(nest(shape.subspan(1), next));
  }
  return tuple;
}

bool unnest(const Value& node, std::span<const std::uint64_t> shape,
            std::vector<std::string_view>& items) {
  if (const auto* bytes = node.get_if<Bytes>(); bytes != nullptr && shape.empty()) {
    items.push_back(text_in(*bytes));
    return true;
  }
  const auto* tuple = node.get_if<Tuple>();
  return tuple != nullptr && !shape.empty() && tuple->items.size() == shape[0] &&
         std::ranges::all_of(tuple->items, [&](const Value& item) {
           return unnest(item, shape.subspan(1), items);
         });
}

}  // namespace

Value decode_strings(const Entry& entry, const Blob& data) {
  // Each takes a byte at least, and so must each empty tuple be accounted for.
  const Shape tuples(entry.shape.begin(), std::ranges::find(entry.shape, 0U));
  if (byte_size(DType::UInt8, tuples) > data.size + 1024) {
    malformed("it claims more strings than it has bytes");
  }
  const std::string text = data.text(limits::kRecordBytes);
  Cursor in(Blob::of_text(text));
  const auto take = [&](std::uint64_t size) {
    in.skip(size);
    return std::string_view(text).substr(in.position() - size, size);
  };
  const bool is_variant = entry.type == kVariantType;
  std::vector<std::string_view> items;
  Shape lengths(byte_size(DType::UInt8, entry.shape));
  for (std::uint64_t& length : lengths) {
    length = in.varint();
    if (is_variant) {
      items.push_back(take(length));
      in.skip(sizeof(std::uint32_t));
    }
  }
  if (!is_variant) {
    in.skip(sizeof(std::uint32_t));
    std::ranges::transform(lengths, std::back_inserter(items), take);
  }
  if (const auto again = lay_out(entry, items);
      again.data != text || again.entry.checksum != entry.checksum) {
    malformed("it fails its checksum");
  }
  const std::string_view* next = items.data();
  const Value nested = nest(entry.shape, next);
  return is_variant ? Dict{{kVariantKey, nested}} : nested;
}

std::optional<EncodedStrings> encode_strings(const Value& node) {
  const Value* variants = entry_in(node, kVariantKey);
  const Value& nested = variants != nullptr ? *variants : node;
  Entry entry{.type = variants != nullptr ? kVariantType : kStringType};
  for (const auto* tuple = nested.get_if<Tuple>(); tuple != nullptr;
       tuple = tuple->items.empty() ? nullptr : tuple->items[0].get_if<Tuple>()) {
    entry.shape.push_back(tuple->items.size());
  }
  std::vector<std::string_view> items;
  return unnest(nested, entry.shape, items) ? std::optional(lay_out(entry, items)) : std::nullopt;
}

}  // namespace ckptdb::formats::tensorflow
