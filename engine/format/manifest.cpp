#include "format/manifest.hpp"

#include <utility>

#include "format/properties.hpp"
#include "format/state_tree.hpp"

namespace ckptdb::engine {

void encode_summary(ByteWriter& out, const SnapshotInfo& info) {
  out.fixed(info.uuid);
  out.fixed(info.parent.value_or(0));
  out.fixed(std::int64_t{info.time.time_since_epoch().count()});
  out.fixed(info.bytes_written);
  out.text(info.branch);
  out.list(info.tags, [&](const std::string& tag) { out.text(tag); });
  out.varint(info.step ? 1 : 0);
  if (info.step) {
    out.signed_varint(*info.step);
  }
  encode_properties(out, info.properties);
}

SnapshotInfo decode_summary(ByteReader& in) {
  SnapshotInfo info;
  info.uuid = in.fixed<Uuid>();
  if (const auto parent = in.fixed<SnapshotId>(); parent != 0) {
    info.parent = parent;
  }
  info.time += std::chrono::nanoseconds(in.fixed<std::int64_t>());
  info.bytes_written = in.fixed<std::uint64_t>();
  info.branch = in.text();
  info.tags = in.list([&] { return in.text(); });
  if (in.flag()) {
    info.step = in.signed_varint();
  }
  info.properties = decode_properties(in);
  return info;
}

namespace {

constexpr std::string_view kScrubFeature = "scrub";

std::optional<std::uint64_t> scrub_turn_in(const Header& header) {
  const auto feature = header.features.find(kScrubFeature);
  return feature == header.features.end()
             ? std::nullopt
             : std::optional(ByteReader(feature->second).fixed<std::uint64_t>());
}

}  // namespace

void encode_segment_uses(ByteWriter& out, const SegmentUses& segments) {
  out.list(segments, [&](const auto& entry) {
    out.fixed(entry.first);
    out.varint(entry.second.size);
    out.varint(entry.second.used);
  });
}

SegmentUses decode_segment_uses(ByteReader& in) {
  SegmentUses segments;
  in.each([&] {
    SegmentUse& use = segments[in.fixed<SegmentId>()];
    use.size = in.varint();
    use.used = in.varint_up_to(use.size);
  });
  return segments;
}

void count_uses(SegmentUses& uses, const StoredTable* table, std::span<const Page> pages) {
  // Padding and the footer's entry count too, or a segment of tiny tensors would look sparse.
  const auto count = [&](const Extent& extent) {
    constexpr std::uint64_t kFooterEntryBytes = 20;
    uses[extent.segment].used += round_up(extent.size, kVectorAlignment) + kFooterEntryBytes;
  };
  if (table != nullptr) {
    count(table->extent);
  }
  for (const Page& page : pages) {
    for (const Layer& layer : page.layers) {
      count(layer.extent);
    }
  }
}

ManifestBody encode_manifest_body(ByteView tree, std::span<const TensorRecord> tensors,
                                  std::span<const TensorRecord> attachments,
                                  const SegmentUses& segments) {
  ByteWriter uses;
  encode_segment_uses(uses, segments);
  ByteWriter body;
  const ManifestSections sections{append_section(body, tree), append_tensor_table(body, tensors),
                                  append_tensor_table(body, attachments),
                                  append_section(body, uses.bytes())};
  return {body.take(), sections};
}

Bytes encode_manifest_header(const Uuid& store, const SnapshotInfo& summary,
                             const ManifestSections& sections, const CommitEffects& effects) {
  ByteWriter fields;
  fields.fixed(store);
  fields.fixed(sections);
  encode_summary(fields, summary);
  fields.varint(effects.moves_branch ? 1 : 0);
  OptionalFeatures features;
  if (effects.scrub_turn) {
    ByteWriter turn;
    turn.fixed(*effects.scrub_turn);
    features.emplace(kScrubFeature, turn.take());
  }
  return encode_header(FileKind::Manifest, fields.bytes(), features);
}

Manifest::Manifest(File file)
    : file_(std::move(file)),
      fields_(read_fields(file_)),
      tensors_(file_, fields_.header_size, fields_.sections.tensors),
      attachments_(file_, fields_.header_size, fields_.sections.attachments) {}

Manifest::Fields Manifest::read_fields(const File& file) {
  const Header header = read_header(file, FileKind::Manifest);
  return decode_record(file, header.fields, [&](ByteReader& in) {
    return Fields{header.size,
                  in.fixed<Uuid>(),
                  {decode_section(in), decode_section(in), decode_section(in), decode_section(in)},
                  decode_summary(in),
                  {in.flag(), scrub_turn_in(header)}};
  });
}

std::vector<const TensorRecord*> Manifest::records() const {
  std::vector<const TensorRecord*> all = tensors_.all();
  const auto files = attachments_.all();
  all.insert(all.end(), files.begin(), files.end());
  return all;
}

Bytes Manifest::read_encoded_tree() const {
  const Section& tree = fields_.sections.tree;
  return read_checked(file_, fields_.header_size + tree.offset, tree.size, tree.checksum);
}

Value Manifest::read_tree() const {
  const auto records = tensors_.all();
  return read_section(file_, fields_.header_size, fields_.sections.tree, [&](ByteReader& in) {
    std::vector<Value> nodes(records.size());
    return decode_tree(in, [&](std::uint64_t position) {
      expect(position < records.size(), "points to a tensor that the table lacks");
      if (nodes[position].is<None>()) {
        nodes[position] = records[position]->info;
      }
      return nodes[position];
    });
  });
}

Bytes Manifest::encode_for(const Uuid& store) const {
  ByteWriter out;
  out.raw(encode_manifest_header(store, summary(), fields_.sections, effects()));
  out.raw(file_.read_bytes(fields_.header_size, file_.size() - fields_.header_size));
  return out.take();
}

SegmentUses Manifest::read_segments() const {
  return read_section(file_, fields_.header_size, fields_.sections.segments, decode_segment_uses);
}

}  // namespace ckptdb::engine
