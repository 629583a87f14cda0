#include "format/envelope.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "ckptdb/limits.hpp"
#include "core/arithmetic.hpp"

namespace ckptdb::engine {
namespace {

constexpr std::uint64_t kMagicBytes = 8;
constexpr std::uint64_t kPrefixBytes = kMagicBytes + 2 * sizeof(std::uint32_t);
constexpr std::uint64_t kLongestHeader = 2 * limits::kPropertyBytes;
constexpr std::uint64_t kXxh3With128Bits = 1;

struct KindNames {
  std::string_view magic;
  std::string_view noun;
};

KindNames names_of(FileKind kind) {
  constexpr std::array<KindNames, 7> kNames{{{"CKPTDB/C", "catalog"},
                                             {"CKPTDB/M", "manifest"},
                                             {"CKPTDB/S", "segment"},
                                             {"CKPTDB/I", "index"},
                                             {"CKPTDB/H", "list of held segments"},
                                             {"CKPTDB/L", "log record"},
                                             {"CKPTDB/W", "lease"}}};
  return kNames.at(static_cast<std::size_t>(kind));
}

[[noreturn]] void fail_checksum(const Readable& file, std::uint64_t offset) {
  fail(ErrorCode::Corruption, "{} is damaged: the record at byte {} fails its checksum",
       quote(file.path().native()), offset);
}

/// Most headers fit the first read.
Bytes read_header_bytes(const Readable& file, FileKind kind) {
  Bytes bytes(kind == FileKind::Segment ? 128 : 4 * kKiB);
  bytes.resize(file.read_up_to(0, bytes));
  if (bytes.size() < kPrefixBytes ||
      !std::ranges::equal(ByteView(bytes).first(kMagicBytes), bytes_of(names_of(kind).magic))) {
    fail(ErrorCode::Corruption, "{} is damaged, or is not a ckptdb {}", quote(file.path().native()),
         names_of(kind).noun);
  }
  const ByteView size_field = ByteView(bytes).subspan(kPrefixBytes - sizeof(std::uint32_t));
  const auto size = ByteReader(size_field).fixed<std::uint32_t>();
  if (size < kPrefixBytes + sizeof(Hash) || size > kLongestHeader) {
    fail_checksum(file, 0);
  }
  if (size > bytes.size()) {
    return file.read_bytes(0, size);
  }
  bytes.resize(size);
  return bytes;
}

Header decode_header(ByteReader& in) {
  (void)in.raw(kMagicBytes);
  const auto version = in.fixed<std::uint32_t>();
  if (version != kFormatVersion) {
    fail(ErrorCode::Unsupported, "it has format version {}, and this ckptdb reads {}; upgrade it",
         version, kFormatVersion);
  }
  (void)in.fixed<std::uint32_t>();
  bool has_coded_patches = false;
  in.each([&] {
    if (const std::string feature = in.text(); feature != kCodedPatchesFeature) {
      fail(ErrorCode::Unsupported, "it needs the feature {}, which this ckptdb lacks; upgrade it",
           quote(feature));
    }
    has_coded_patches = true;
  });
  OptionalFeatures features;
  in.each([&] {
    Bytes& kept = features[in.text()];
    const ByteView record = in.blob();
    kept.assign(record.begin(), record.end());
  });
  if (const std::uint64_t hash = in.varint(); hash != kXxh3With128Bits) {
    fail(ErrorCode::Unsupported, "it uses hash {}, which this ckptdb lacks; upgrade it", hash);
  }
  const ByteView fields = in.blob();
  return {.fields = {fields.begin(), fields.end()},
          .features = std::move(features),
          .has_coded_patches = has_coded_patches};
}

}  // namespace

Bytes encode_header(FileKind kind, ByteView fields, const OptionalFeatures& features,
                    bool has_coded_patches) {
  ByteWriter rest;
  rest.list(std::span(&kCodedPatchesFeature, has_coded_patches ? 1 : 0),
            [&](std::string_view required) { rest.text(required); });
  rest.list(features, [&](const auto& feature) {
    rest.text(feature.first);
    rest.blob(feature.second);
  });
  rest.varint(kXxh3With128Bits);
  rest.blob(fields);

  ByteWriter out;
  out.raw(bytes_of(names_of(kind).magic));
  out.fixed(kFormatVersion);
  out.fixed(static_cast<std::uint32_t>(kPrefixBytes + rest.size() + sizeof(Hash)));
  out.raw(rest.bytes());
  out.fixed(hash_of(out.bytes()));
  return out.take();
}

Header read_header(const Readable& file, FileKind kind) {
  const Bytes bytes = read_header_bytes(file, kind);
  const ByteView covered = ByteView(bytes).first(bytes.size() - sizeof(Hash));
  // The checksum comes before the version, so that damage never passes for a later format.
  const auto checksum = ByteReader(ByteView(bytes).last(sizeof(Hash))).fixed<Hash>();
  if (hash_of(covered) != checksum) {
    fail_checksum(file, 0);
  }
  Header header = decode_record(file, covered, decode_header);
  header.size = bytes.size();
  header.checksum = checksum;
  return header;
}

Section append_section(ByteWriter& body, ByteView record) {
  if (record.size() > limits::kRecordBytes) {
    fail(ErrorCode::InvalidArgument, "a record of {} bytes is past the limit of {}", record.size(),
         limits::kRecordBytes);
  }
  const Section section{body.size(), record.size(), hash_of(record)};
  body.raw(record);
  return section;
}

Section decode_section(ByteReader& in) {
  const auto section = in.fixed<Section>();
  expect(section.offset <= limits::kTensorBytes && section.size <= limits::kRecordBytes,
         "points to a section that cannot exist");
  return section;
}

Bytes read_checked(const Readable& file, std::uint64_t offset, std::uint64_t size,
                   const Hash& checksum) {
  Bytes record = file.read_bytes(offset, size);
  if (hash_of(record) != checksum) {
    fail_checksum(file, offset);
  }
  return record;
}

}  // namespace ckptdb::engine
