// The parsers of a store's own files, and of what its writers send one another.

#include <array>
#include <bit>
#include <stdexcept>

#include "codec/patch.hpp"
#include "core/select.hpp"
#include "format/catalog.hpp"
#include "format/log_record.hpp"
#include "format/manifest.hpp"
#include "format/segment.hpp"
#include "format/state_tree.hpp"
#include "history/lmdb.hpp"
#include "history/open_folder.hpp"
#include "read/mapping.hpp"
#include "read/read_plan.hpp"
#include "support/helpers.hpp"
#include "targets.hpp"
#include "write/joint_commit.hpp"

namespace ckptdb::test {
namespace {

using engine::ByteReader;
using engine::ByteView;
using engine::ByteWriter;
using engine::File;
using engine::FileKind;

File file_of(ByteView first, ByteView second = {}) {
  ByteWriter content;
  content.raw(first);
  content.raw(second);
  overwrite_file(fuzz_folder() / "input", content.bytes());
  return File::open(fuzz_folder() / "input", File::Access::Read);
}

void fuzz_tree(ByteView input) {
  ByteReader in(input);
  const Value tree = engine::decode_tree(in, [](std::uint64_t) { return TensorInfo(); });
  (void)engine::select(tree, engine::LinkTargets(tree), {});
  (void)engine::select(tree, engine::LinkTargets(tree), {.root = "a", .include = {"*b"}});
}

Bytes seed_tree() {
  const Value inner = Dict{{"b", TensorInfo()}, {7, Link{""}}, {Tagged{"t", 1.5}, Tuple{{true}}}};
  return engine::encode_tree(Dict{{"c", Link{"a"}}, {"a", Tagged{"t", inner, BigInt{Bytes(9)}}}},
                             [](const Value&) { return 0U; });
}

void fuzz_layer(ByteView input) {
  ByteReader in(input);
  const auto codec = static_cast<engine::Codec>(1 + in.varint_up_to(4));
  Bytes page(1 + in.varint_up_to(4096));
  engine::apply_layer(codec, in.blob(), page);
}

/// A patch reads the same whether or not it reports where it writes, and delays its additions.
template <engine::Codec kCodec>
void fuzz_patch(ByteView input) {
  Bytes page(4096);
  Bytes again(page.size());
  std::uint64_t written = 0;
  engine::apply_layer(kCodec, input, page);
  engine::apply_patch({kCodec, input}, again, {.written = &written, .is_cold = true});
  if (page != again) {
    throw std::logic_error("a patch gave two results");
  }
}

Bytes seed_coded_patch() {
  const Bytes before(4096);
  Bytes after = before;
  for (std::size_t at = 0; at < after.size(); at += 2 * (1 + at % 23)) {
    after[at] = static_cast<std::byte>(at % 5 == 0 ? at : 1);
  }
  ByteWriter out;
  engine::PatchCoder().write(engine::ChangeFinder().find(before, after, 2, 4096).value(), out);
  return out.take();
}

Bytes seed_patch() {
  ByteWriter out;
  out.raw(engine::bytes_of("\2\1\5\7\1aabb\3\4ccdd"));
  return out.take();
}

Bytes seed_layer() {
  ByteWriter out;
  out.varint(3);
  out.varint(7);
  out.text(std::string_view("\2\4abcd\4efgh"));
  return out.take();
}

constexpr engine::SegmentId kFuzzSegment{1, 2};

/// A block of tensor records, the rest of the manifest's fields, and a segment to point into.
void fuzz_manifest(ByteView input) {
  static const engine::OpenStore store =
      engine::open_folder(fuzz_folder() / "store", {.mode = Mode::Append, .threads = 1});
  ByteReader in(input);
  const ByteView block = in.blob();
  const ByteView summary = in.blob();
  const ByteView segments = in.blob();
  overwrite_file(store.layout.segment(kFuzzSegment), input);

  ByteWriter body;
  ByteWriter directory;
  directory.text("w");
  directory.fixed(engine::append_section(body, block));
  const engine::Section tensors = engine::append_section(body, directory.bytes());
  ByteWriter fields;
  fields.fixed(store.uuid);
  fields.fixed(std::array{
      engine::append_section(body, engine::bytes_of(std::string_view("\13\0", 2))), tensors,
      engine::append_section(body, block), engine::append_section(body, segments)});
  fields.raw(summary);
  const auto snapshot = std::make_shared<const engine::PinnedSnapshot>(
      store, SnapshotInfo(), 0,
      std::make_unique<engine::File>(
          file_of(engine::encode_header(FileKind::Manifest, fields.bytes()), body.bytes())));
  (void)error_of([&] { (void)snapshot->manifest().attachments().all(); });
  (void)snapshot->manifest().read_segments();
  (void)snapshot->manifest().read_tree();
  for (const engine::TensorRecord* record : snapshot->manifest().tensors().all()) {
    if (byte_size(record->info.dtype, record->info.shape) <= 1U << 20U) {
      engine::stream_tensor(*snapshot, snapshot->holder_of(record->info.name), [](ByteView) {});
      const auto mapped = engine::map_tensors(snapshot, std::array{record->info.name}, {});
      (void)engine::hash_of(mapped[0]->bytes);
    }
  }
}

Bytes seed_manifest() {
  std::vector<engine::TensorRecord> records{{{"w", "w", DType::Int16, {4, 3}, "", {{"a", 1.5}}}},
                                            {{"x", "w", DType::Int16, {4, 3}}}};
  records[0].boxes = {engine::make_box(DType::Int16, {0, 0}, {4, 1}),
                      engine::make_box(DType::Int16, {0, 1}, {4, 2})};
  ByteWriter table;
  const engine::Section directory = engine::append_tensor_table(table, records);
  ByteWriter summary;
  engine::encode_summary(summary,
                         {.branch = "b", .step = 1, .properties = {{"p", std::string("s")}}});
  summary.varint(1);
  return blobs_in_a_row({table.bytes().first(directory.offset), summary.bytes(), Bytes(1)});
}

/// An encoded tree, and records for its table of subtrees that point anywhere in that tree.
void fuzz_subtrees(ByteView input) {
  ByteReader in(input);
  const ByteView tree = in.blob();
  ByteWriter block;
  std::string first_name;
  while (!in.at_end()) {
    const std::string name = in.text();
    const std::uint64_t offset = in.varint_up_to(tree.size());
    const ByteView part = tree.subspan(offset, in.varint_up_to(tree.size() - offset));
    first_name = block.size() == 0 ? name : first_name;
    block.text(name);
    block.fixed(engine::Section{offset, part.size(), engine::hash_of(part)});
    block.varint(in.varint());
  }
  std::vector<engine::TensorRecord> records{{{"a/b", "a/b", DType::Int8, {0}}}};
  // The tree is large enough to get a table, so a writer's pass over it runs too.
  ByteWriter large;
  large.raw(engine::bytes_of("\10\2"));
  large.raw(tree);
  large.raw(engine::encode_tree(Bytes(engine::kLargeSubtree), nullptr));
  (void)error_of([&] { (void)engine::encode_manifest_body(large.bytes(), records, {}, {}); });

  engine::ManifestBody body = engine::encode_manifest_body(tree, records, {}, {});
  ByteWriter longer;
  longer.raw(body.bytes);
  ByteWriter directory;
  directory.text(first_name);
  directory.fixed(engine::append_section(longer, block.bytes()));
  body.sections.subtrees = engine::append_section(longer, directory.bytes());
  const engine::Manifest manifest(file_of(
      engine::encode_manifest_header({}, {.branch = "b"}, body.sections, {}), longer.bytes()));
  for (const std::string_view root : {"a", "a/b", "a/c/0", "d"}) {
    if (const auto part = manifest.read_subtree(root)) {
      (void)engine::select(part->second, engine::LinkTargets(Value()), {.root = part->first},
                           part->first);
    }
  }
  manifest.check_optional_tables();
}

Bytes seed_subtrees() {
  const Value inner = Dict{{"b", TensorInfo()}, {"c", List{1}}};
  const auto encode = [](const Value& tree) {
    return engine::encode_tree(tree, [](const Value&) { return 0U; });
  };
  const Bytes tree = encode(Dict{{"a", inner}});
  ByteWriter out;
  out.blob(tree);
  out.text("a");
  out.varint(tree.size() - encode(inner).size());
  out.varint(encode(inner).size());
  out.varint(0);
  return out.take();
}

/// A record of the table of parts.
void fuzz_part(ByteView input) {
  engine::ManifestBody body = engine::encode_manifest_body({}, {}, {}, {});
  ByteWriter longer;
  longer.raw(body.bytes);
  body.sections.parts = engine::append_part_table(
      longer, {{engine::PartKey().text(), engine::append_section(longer, input)}});
  const engine::Manifest manifest(file_of(
      engine::encode_manifest_header({}, {.branch = "b"}, body.sections, {}), longer.bytes()));
  (void)manifest.read_part(engine::PartKey());
}

Bytes seed_part() {
  engine::ExtentWriter out;
  engine::encode_part_boxes(
      out, {{{.name = "w", .dtype = DType::Int16}, {engine::make_box(DType::Int16, {2}, {4})}}});
  engine::encode_segment_uses(out, {{{1, 2}, {100, 10}}});
  return out.finish();
}

/// The parts of a segment: a page table, the footer, and what every header has after its size.
void fuzz_segment(ByteView input) {
  ByteReader in(input);
  const ByteView table = in.blob();
  const ByteView footer = in.blob();
  const ByteView header = in.blob();
  ByteWriter out;
  out.raw(engine::bytes_of("CKPTDB/S"));
  out.fixed(engine::kFormatVersion);
  out.fixed(static_cast<std::uint32_t>(32 + header.size()));
  out.raw(header);
  out.fixed(engine::hash_of(out.bytes()));
  out.raw(footer);
  out.fixed(std::uint64_t{footer.size()});
  out.fixed(engine::hash_of(footer));
  (void)engine::read_segment_footer(file_of(out.bytes()), kFuzzSegment);
  ByteReader run(table);
  (void)error_of([&] { (void)engine::raw_extent_in(run, 8, 8); });
  ByteReader pages(table);
  (void)engine::digest_of(engine::decode_page_table(pages));
}

Bytes seed_segment() {
  const Bytes header = engine::encode_segment_header(kFuzzSegment);
  const Bytes footer = engine::encode_segment_footer(std::array{engine::FooterEntry{1, 0, 8, {}}});
  const engine::Page page{{},
                          {{engine::Codec::Raw, {kFuzzSegment, 0, 8}}},
                          {},
                          std::make_shared<engine::StepPatch>(engine::StepPatch{
                              1, {engine::Codec::CodedPatch, {kFuzzSegment, 8, 9}}})};
  return blobs_in_a_row({engine::encode_page_table({&page, 1}),
                         ByteView(footer).first(footer.size() - 24),
                         ByteView(header).subspan(16, header.size() - 32)});
}

void fuzz_catalog(ByteView input) {
  ByteReader in(input);
  ByteWriter body;
  ByteWriter fields;
  fields.fixed(Uuid());
  fields.fixed(in.varint());
  fields.fixed(std::uint64_t{0});
  fields.fixed(engine::append_section(body, in.blob()));
  fields.fixed(engine::append_section(body, in.blob()));
  fields.raw(in.blob());
  ByteWriter removed;
  removed.fixed(engine::append_section(body, in.blob()));
  const Bytes header =
      engine::encode_header(FileKind::Catalog, fields.bytes(), {{"removed", removed.take()}});
  engine::Catalog catalog =
      engine::CatalogFile(std::make_unique<engine::File>(file_of(header, body.bytes()))).read();
  catalog.removed.set(2, 0);
  (void)engine::encode_catalog(catalog);
}

Bytes seed_catalog() {
  ByteWriter out;
  out.varint(2);
  out.text(std::string_view("\1\1\0\0\1\1p\3\1s\1\1t\1\1\0\0", 17));
  out.blob(Bytes(2));
  out.text("\1\1f");
  out.text("\1\1\3four");
  return out.take();
}

void fuzz_log_record(ByteView input) {
  ByteWriter body;
  ByteWriter fields;
  fields.fixed(std::uint64_t{7});
  fields.fixed(engine::append_section(body, engine::encode_catalog({})));
  fields.fixed(engine::append_section(body, input));
  const engine::LogRecord record = engine::read_log_record(
      file_of(engine::encode_header(FileKind::Log, fields.bytes()), body.bytes()), 7);
  (void)record.writer_of(5);
  (void)engine::encode_log_record(record);
}

Bytes seed_log_record() {
  ByteWriter out;
  for (const std::string_view part :
       {"\1a writer", "\3", "\1\1\2\3\4", "\1sixteen bytes id\1\2", "\1sixteen bytes id\5"}) {
    out.raw(engine::bytes_of(part));
  }
  return out.take();
}

void fuzz_lease(ByteView input) {
  ByteReader in(input);
  ByteWriter body;
  ByteWriter fields;
  fields.raw(in.blob());
  fields.fixed(engine::append_section(body, in.blob()));
  const engine::LeaseRecord lease = engine::read_lease_record(
      file_of(engine::encode_header(FileKind::Lease, fields.bytes()), body.bytes()));
  (void)lease.holder.has_ended();
}

Bytes seed_lease() {
  ByteWriter out;
  out.text("\5\4host\7");
  out.text("\1sixteen bytes id");
  return out.take();
}

/// The input is the size of a page, and then the pages.
void fuzz_index(ByteView input) {
  ByteReader in(input);
  const std::uint64_t page_size = std::uint64_t{1024} << in.varint_up_to(5);
  const ByteView pages = input.subspan(std::min<std::size_t>(input.size(), 1));
  engine::LmdbReader tree(pages.size() / page_size, [&](std::uint64_t number) {
    ByteReader from(pages);
    (void)from.raw((number - engine::LmdbPages::kMetaPage) * page_size);
    const ByteView page = from.raw(page_size);
    return Bytes(page.begin(), page.end());
  });
  for (const std::string_view key : {"a", "b17", "c", "z"}) {
    (void)engine::hash_of(tree.get(engine::bytes_of(key)).value_or(ByteView()));
    (void)tree.starting_with(engine::bytes_of(key.substr(0, 1)));
  }
  (void)tree.starting_with({});
}

/// A branch, leaves that are nearly all structure, and a value with a page of its own.
Bytes seed_index() {
  static const Bytes kSeed = [] {
    engine::IndexRecords records{{{std::byte{'c'}}, Bytes(2100)}};
    for (int number = 0; number < 600; ++number) {
      const std::string key = std::string("b").append(std::to_string(number));
      records[{engine::bytes_of(key).begin(), engine::bytes_of(key).end()}] = {};
    }
    ByteWriter out;
    engine::build_lmdb_tree(records, [&](ByteView page) {
      if (out.size() == 0) {
        out.varint(static_cast<std::uint64_t>(std::countr_zero(page.size() / 1024)));
      }
      out.raw(page);
    });
    return out.take();
  }();
  return kSeed;
}

constexpr std::ptrdiff_t kSealSize = sizeof engine::kFormatVersion + sizeof(engine::Hash);

template <typename Message>
void fuzz_message(ByteView input) {
  ByteWriter sealed;
  sealed.fixed(engine::kFormatVersion);
  sealed.fixed(engine::hash_of(input));
  sealed.raw(input);
  (void)Message::decode(sealed.bytes()).encode();
}

Bytes seed_ticket() {
  const Bytes sealed =
      engine::Ticket{.parent = engine::ManifestId{1, 0}, .lost = {{1, 2}}}.encode();
  return {sealed.begin() + kSealSize, sealed.end()};
}

Bytes seed_receipt() {
  static const Bytes kSealed = [] {
    const Scratch scratch;
    const Store store = open_to_append(scratch.path());
    const Bytes bytes = random_bytes(kPage + 1, 1);
    const TensorPart part{"w", {3}, tensor_over(bytes)};
    return store.write_part(store.begin_commit().ticket(), {&part, 1});
  }();
  return {kSealed.begin() + kSealSize, kSealed.end()};
}

}  // namespace

FuzzTargets store_targets() {
  return {
      {"catalog", {fuzz_catalog, seed_catalog}},
      {"coded_patch", {fuzz_patch<engine::Codec::CodedPatch>, seed_coded_patch}},
      {"index", {fuzz_index, seed_index}},
      {"layer", {fuzz_layer, seed_layer}},
      {"lease", {fuzz_lease, seed_lease}},
      {"log_record", {fuzz_log_record, seed_log_record}},
      {"manifest", {fuzz_manifest, seed_manifest}},
      {"patch", {fuzz_patch<engine::Codec::PlainPatch>, seed_patch}},
      {"segment", {fuzz_segment, seed_segment}},
      {"part", {fuzz_part, seed_part}},
      {"subtrees", {fuzz_subtrees, seed_subtrees}},
      {"tree", {fuzz_tree, seed_tree}},
      {"ticket", {fuzz_message<engine::Ticket>, seed_ticket}},
      {"receipt", {fuzz_message<engine::Receipt>, seed_receipt}},
  };
}

}  // namespace ckptdb::test
