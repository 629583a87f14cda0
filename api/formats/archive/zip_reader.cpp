#include "archive/zip_reader.hpp"

#include <algorithm>

#include "archive/checksums.hpp"
#include "archive/compression.hpp"
#include "archive/zip_format.hpp"

namespace ckptdb::formats {
namespace {

constexpr std::uint64_t kMostEntries = 2'000'000;

struct Directory {
  std::uint64_t count;
  Blob bytes;
};

void expect_signature(Cursor& in, std::string_view signature) {
  if (in.text(signature.size()) != signature) {
    malformed("its zip directory is damaged");
  }
}

Cursor cursor_from(const Blob& file, std::uint64_t offset) {
  Cursor in(file);
  in.skip(offset);
  return in;
}

/// The record that ends the directory is followed only by a comment, which is seldom there.
std::uint64_t find_directory_end(const Blob& file) {
  constexpr std::uint64_t kRecordBytes = 22;
  for (const std::uint64_t searched : {kRecordBytes, kRecordBytes + UINT16_MAX}) {
    const std::uint64_t start = file.size - std::min(searched, file.size);
    const std::string tail = file.part(start, file.size - start).text(searched);
    const std::size_t at = tail.size() >= kRecordBytes
                               ? tail.rfind(zip::kDirectoryEnd, tail.size() - kRecordBytes)
                               : std::string::npos;
    if (at != std::string::npos) {
      return start + at;
    }
  }
  malformed("it is truncated: the directory at the end of a zip file is missing");
}

Directory find_directory(const Blob& file) {
  constexpr std::uint64_t kLocatorBytes = 20;
  const std::uint64_t end = find_directory_end(file);
  if (Cursor locator = cursor_from(file, end - std::min(end, kLocatorBytes));
      locator.text(zip::kEndLocator64.size()) == zip::kEndLocator64) {
    locator.skip(4);
    Cursor in = cursor_from(file, locator.fixed<std::uint64_t>());
    expect_signature(in, zip::kDirectoryEnd64);
    in.skip(28);  // Its own size, versions, and the numbers of disks.
    const auto count = in.fixed<std::uint64_t>();
    const auto size = in.fixed<std::uint64_t>();
    return {count, file.part(in.fixed<std::uint64_t>(), size)};
  }
  Cursor in = cursor_from(file, end + 10);  // Past the signature and the numbers of disks.
  const auto count = in.fixed<std::uint16_t>();
  const auto size = in.fixed<std::uint32_t>();
  return {count, file.part(in.fixed<std::uint32_t>(), size)};
}

/// Replaces each of `fields` that is too large for 32 bits with its value among the extra fields.
void widen(const std::string& extra, std::initializer_list<std::uint64_t*> fields) {
  for (Cursor in(Blob::of_text(extra)); in.left() >= 4;) {
    const auto id = in.fixed<std::uint16_t>();
    const auto size = in.fixed<std::uint16_t>();
    if (id == zip::kZip64Field) {
      for (std::uint64_t* field : fields) {
        *field = *field == zip::kSeeZip64 ? in.fixed<std::uint64_t>() : *field;
      }
      return;
    }
    in.skip(size);
  }
}

}  // namespace

bool ZipReader::starts(std::string_view start) {
  return start.starts_with(zip::kLocalHeader) || start.starts_with(zip::kDirectoryEnd);
}

ZipReader::ZipReader(Blob file, const ReadOptions& options)
    : file_(std::move(file)), options_(options) {
  const Directory directory = find_directory(file_);
  if (directory.count > kMostEntries) {
    unsupported("it has over {} entries", kMostEntries);
  }
  Cursor in(directory.bytes);
  for (std::uint64_t count = 0; count < directory.count; ++count) {
    read_entry(in);
  }
  // Or a damaged count would hide the last entries.
  in.expect_end();
}

void ZipReader::read_entry(Cursor& directory) {
  Entry entry;
  expect_signature(directory, zip::kDirectoryEntry);
  directory.skip(4);  // Versions.
  entry.flags = directory.fixed<std::uint16_t>();
  entry.method = directory.fixed<std::uint16_t>();
  directory.skip(4);  // The time.
  entry.crc = directory.fixed<std::uint32_t>();
  entry.stored_size = directory.fixed<std::uint32_t>();
  entry.size = directory.fixed<std::uint32_t>();
  const auto name_size = directory.fixed<std::uint16_t>();
  const auto extra_size = directory.fixed<std::uint16_t>();
  const auto comment_size = directory.fixed<std::uint16_t>();
  directory.skip(8);  // The disk, and attributes.
  entry.header_offset = directory.fixed<std::uint32_t>();
  std::string name = directory.text(name_size);
  widen(directory.text(extra_size), {&entry.size, &entry.stored_size, &entry.header_offset});
  directory.skip(comment_size);

  if (entry.stored_size > file_.size - stored_bytes_) {
    malformed("it is truncated, or its entries overlap");
  }
  stored_bytes_ += entry.stored_size;
  check_expansion(expanded_bytes_ += std::min(entry.size, limits::kTensorBytes), file_.size);
  if (name.ends_with('/') || name.starts_with("__MACOSX/") || name.ends_with(".DS_Store")) {
    return;
  }
  if (!entries_.emplace(name, entry).second) {
    malformed("it has the entry {} twice", quote(name));
  }
  names_.push_back(std::move(name));
}

Blob ZipReader::stored_bytes(const Entry& entry) const {
  if ((entry.flags & 1U) != 0) {
    unsupported("it is encrypted; unpack it first");
  }
  if (entry.method != zip::kStored && entry.method != zip::kDeflated) {
    unsupported("it is compressed by another method than deflate; unpack it first");
  }
  Cursor header(file_.part(entry.header_offset, zip::kLocalHeaderBytes));
  if (header.text(zip::kLocalHeader.size()) != zip::kLocalHeader ||
      (entry.method == zip::kStored && entry.size != entry.stored_size)) {
    malformed("its header is damaged");
  }
  header.skip(22);  // What the directory has too.
  const std::uint64_t name_size = header.fixed<std::uint16_t>();
  const std::uint64_t extra_size = header.fixed<std::uint16_t>();
  return file_.part(entry.header_offset + zip::kLocalHeaderBytes + name_size + extra_size,
                    entry.stored_size);
}

Blob ZipReader::unchecked(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  const Blob stored = about_part(name, [&] { return stored_bytes(entry); });
  return entry.method == zip::kStored
             ? stored
             : decompressed(stored, Compression::Deflate, entry.size, options_);
}

std::optional<Blob> ZipReader::find(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    return std::nullopt;
  }
  const Entry& entry = found->second;
  about_part(name, [&] {
    Crc32 crc;
    const auto add = [&](std::span<const std::byte> piece) {
      crc.add(piece);
      options_.while_checking();
    };
    // PyTorch can be told to leave the CRCs out.
    if (entry.method == zip::kStored && entry.crc != 0) {
      stored_bytes(entry).stream(add);
    } else if (entry.method != zip::kStored && decompress(stored_bytes(entry), Compression::Deflate,
                                                          entry.size + 1, add) != entry.size) {
      malformed("it is damaged, and has another size than it claims");
    }
    if (entry.crc != 0 && crc.value() != entry.crc) {
      malformed("it is damaged, and fails its CRC");
    }
  });
  return unchecked(name);
}

}  // namespace ckptdb::formats
