#include "format/part_table.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ckptdb/limits.hpp"

namespace ckptdb::engine {
namespace {

void encode_part_entry(ByteWriter& out, const PartEntry& entry) {
  out.text(entry.key);
  out.fixed(entry.section);
}

}  // namespace

void encode_part_boxes(ExtentWriter& out, const PartBoxes& boxes) {
  out.list(boxes, [&](const TensorRecord& part) {
    out.text(part.info.name);
    out.fixed(part.info.dtype);
    out.varint(part.boxes[0].shape.size());
    encode_box(out, part.boxes[0]);
  });
}

PartBoxes decode_part_boxes(ByteReader& in, ExtentReader& extents) {
  return in.list([&] {
    TensorInfo bounds{.name = in.text(), .dtype = in.fixed<DType>()};
    bounds.shape.assign(in.varint_up_to(limits::kRank), limits::kTensorBytes);
    return TensorRecord{bounds, {decode_box(in, extents, bounds)}};
  });
}

void PartKey::add(std::string_view name, const Box& box) {
  ByteWriter place;
  place.text(name);
  place.list(box.offset, [&](std::uint64_t offset) { place.varint(offset); });
  const Hash hash = hash_of(place.bytes());
  sum_.low += hash.low;
  sum_.high += hash.high;
}

std::string PartKey::text() const { return fmt::format("{:016x}{:016x}", sum_.high, sum_.low); }

std::vector<PartEntry> PartEntry::decode_block(ByteReader& in) {
  std::vector<PartEntry> entries;
  while (!in.at_end()) {
    entries.push_back({in.text(), decode_section(in)});
  }
  return entries;
}

Section append_part_table(ByteWriter& body, std::vector<PartEntry> entries) {
  std::ranges::stable_sort(entries, {}, &PartEntry::key);
  const auto same_key = [](const PartEntry& a, const PartEntry& b) { return a.key == b.key; };
  entries.erase(std::unique(entries.begin(), entries.end(), same_key), entries.end());
  return append_sorted_table<PartEntry>(body, entries, encode_part_entry, &ByteWriter::take);
}

}  // namespace ckptdb::engine
