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

constexpr std::string_view kSubtreesFeature = "subtrees";

constexpr std::string_view kPartsFeature = "parts";

/// What `decode` makes of the feature's record, if the header has the feature.
template <typename Decode>
auto feature_in(const Header& header, std::string_view name, const Decode& decode) {
  const auto feature = header.features.find(name);
  ByteReader in(feature == header.features.end() ? ByteView() : feature->second);
  return feature == header.features.end() ? std::nullopt : std::optional(decode(in));
}

template <typename Record>
void add_feature(OptionalFeatures& features, std::string_view name,
                 const std::optional<Record>& record) {
  if (record) {
    ByteWriter out;
    out.fixed(*record);
    features.emplace(name, out.take());
  }
}

/// A part's segments get the uses of the whole snapshot, by which a save tells the sparse ones.
PartEntry append_part(ByteWriter& body, const Part& part, const SegmentUses& of_all) {
  PartKey key;
  for (const TensorRecord& record : part.boxes) {
    key.add(record.name(), record.boxes[0]);
  }
  SegmentUses segments = part.segments;
  for (auto& [segment, use] : segments) {
    use = of_all.at(segment);
  }
  ExtentWriter out;
  encode_part_boxes(out, part.boxes);
  encode_segment_uses(out, segments);
  return {key.text(), append_section(body, out.finish())};
}

}  // namespace

void encode_segment_uses(ByteWriter& out, const SegmentUses& segments) {
  out.list(segments, [&](const auto& entry) {
    out.fixed(entry.first);
    out.varint(entry.second.size);
    // An extent that is listed twice was counted twice.
    out.varint(std::min(entry.second.used, entry.second.size));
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

void PageNeeds::count(const StoredTable* table, std::span<const Page> pages) {
  // Padding and the footer's entry count too, or a segment of tiny tensors would look sparse.
  auto last = segments.end();
  const auto count = [&](const Extent& extent) {
    constexpr std::uint64_t kFooterEntryBytes = 20;
    if (last == segments.end() || last->first != extent.segment) {
      last = segments.try_emplace(extent.segment).first;
    }
    last->second.used += round_up(extent.size, kVectorAlignment) + kFooterEntryBytes;
  };
  if (table != nullptr) {
    count(table->extent);
  }
  for (const Page& page : pages) {
    for (const Layer& layer : page.layers) {
      count(layer.extent);
      has_coded_patches = has_coded_patches || layer.codec == Codec::CodedPatch;
    }
    if (page.step) {
      count(page.step->patch.extent);
      has_coded_patches = true;
    }
  }
}

void PageNeeds::add(const PageNeeds& other) {
  has_coded_patches = has_coded_patches || other.has_coded_patches;
  for (const auto& [segment, use] : other.segments) {
    SegmentUse& sum = segments[segment];
    sum = {std::max(sum.size, use.size), sum.used + use.used};
  }
}

void PageNeeds::set_sizes(const std::function<std::uint64_t(SegmentId)>& size_of) {
  for (auto& [segment, use] : segments) {
    use.size = size_of(segment);
  }
}

ManifestBody encode_manifest_body(ByteView tree, std::span<const TensorRecord> tensors,
                                  std::span<const TensorRecord> attachments, const PageNeeds& needs,
                                  std::span<const Part> parts) {
  ByteWriter uses;
  encode_segment_uses(uses, needs.segments);
  ByteWriter body;
  ManifestSections sections{append_section(body, tree), append_tensor_table(body, tensors),
                            append_tensor_table(body, attachments),
                            append_section(body, uses.bytes())};
  sections.subtrees = append_subtree_table(body, sections.tree, tensors);
  if (!parts.empty()) {
    std::vector<PartEntry> entries;
    for (const Part& part : parts) {
      entries.push_back(append_part(body, part, needs.segments));
    }
    sections.parts = append_part_table(body, std::move(entries));
  }
  sections.has_coded_patches = needs.has_coded_patches;
  return {body.take(), sections};
}

Bytes encode_manifest_header(const Uuid& store, const SnapshotInfo& summary,
                             const ManifestSections& sections, const CommitEffects& effects) {
  ByteWriter fields;
  fields.fixed(store);
  fields.fixed(
      std::array{sections.tree, sections.tensors, sections.attachments, sections.segments});
  encode_summary(fields, summary);
  fields.varint(effects.moves_branch ? 1 : 0);
  OptionalFeatures features;
  add_feature(features, kScrubFeature, effects.scrub_turn);
  add_feature(features, kSubtreesFeature, sections.subtrees);
  add_feature(features, kPartsFeature, sections.parts);
  return encode_header(FileKind::Manifest, fields.bytes(), features, sections.has_coded_patches);
}

Manifest::Manifest(std::unique_ptr<const Readable> file)
    : file_(std::move(file)),
      fields_(read_fields(*file_)),
      tensors_(*file_, fields_.header_size, fields_.sections.tensors),
      attachments_(*file_, fields_.header_size, fields_.sections.attachments) {
  if (fields_.sections.subtrees) {
    subtrees_.emplace(*file_, fields_.header_size, *fields_.sections.subtrees);
  }
  if (fields_.sections.parts) {
    parts_.emplace(*file_, fields_.header_size, *fields_.sections.parts);
  }
}

Manifest::Fields Manifest::read_fields(const Readable& file) {
  const Header header = read_header(file, FileKind::Manifest);
  return decode_record(file, header.fields, [&](ByteReader& in) {
    return Fields{header.size,
                  in.fixed<Uuid>(),
                  {decode_section(in), decode_section(in), decode_section(in), decode_section(in),
                   feature_in(header, kSubtreesFeature, decode_section),
                   feature_in(header, kPartsFeature, decode_section), header.has_coded_patches},
                  decode_summary(in),
                  {in.flag(), feature_in(header, kScrubFeature, [](ByteReader& turn) {
                     return turn.fixed<std::uint64_t>();
                   })}};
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
  return read_checked(*file_, fields_.header_size + tree.offset, tree.size, tree.checksum);
}

Value Manifest::read_tree() const {
  const auto records = tensors_.all();
  return read_section(*file_, fields_.header_size, fields_.sections.tree, [&](ByteReader& in) {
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

std::optional<std::pair<std::string, Value>> Manifest::read_subtree(std::string_view root) const {
  if (!subtrees_ || root.empty()) {
    return std::nullopt;
  }
  const Subtree* nearest = nullptr;
  std::string_view name = root;
  std::size_t levels_up = 0;
  for (; !name.empty() && (nearest = subtrees_->find(name)) == nullptr; ++levels_up) {
    name = name.substr(0, name.rfind('/') == std::string_view::npos ? 0 : name.rfind('/'));
  }
  if (levels_up > 0 && (nearest == nullptr || nearest->section.size > kLargeSubtree)) {
    // Any other child of a large container that has a tensor's name is in the table.
    const TensorRecord* tensor = levels_up == 1 ? tensors_.find(root) : nullptr;
    return tensor != nullptr ? std::optional(std::pair(std::string(root), Value(tensor->info)))
                             : std::nullopt;
  }
  const auto records = tensors_.starting_with(nearest->root + "/");
  std::vector<Value> nodes(records.size());
  const auto tensor_at = [&](std::uint64_t position) {
    const std::uint64_t at = position - nearest->first_tensor;
    if (at < records.size() && nodes[at].is<None>()) {
      nodes[at] = records[at]->info;
    }
    return at < records.size() ? nodes[at] : Value();
  };
  auto tree = read_section(*file_, fields_.header_size, nearest->section,
                           [&](ByteReader& in) { return decode_subtree(in, tensor_at); });
  return tree ? std::optional(std::pair(nearest->root, std::move(*tree))) : std::nullopt;
}

std::optional<Part> Manifest::read_part(const PartKey& key) const {
  const PartEntry* entry = parts_ ? parts_->find(key.text()) : nullptr;
  return entry != nullptr ? std::optional(read_part(*entry)) : std::nullopt;
}

Part Manifest::read_part(const PartEntry& entry) const {
  return read_section(*file_, fields_.header_size, entry.section, [](ByteReader& in) {
    ExtentReader extents(in);
    return Part{decode_part_boxes(in, extents), decode_segment_uses(in)};
  });
}

void Manifest::check_optional_tables() const {
  if (subtrees_) {
    (void)subtrees_->all();
  }
  for (const PartEntry* entry : parts_ ? parts_->all() : std::vector<const PartEntry*>()) {
    (void)read_part(*entry);
  }
}

Bytes Manifest::encode_for(const Uuid& store) const {
  ByteWriter out;
  out.raw(encode_manifest_header(store, summary(), fields_.sections, effects()));
  out.raw(file_->read_bytes(fields_.header_size, file_->size() - fields_.header_size));
  return out.take();
}

SegmentUses Manifest::read_segments() const {
  return read_section(*file_, fields_.header_size, fields_.sections.segments, decode_segment_uses);
}

}  // namespace ckptdb::engine
