#include "tensorflow/table.hpp"

#include <snappy.h>

#include "archive/checksums.hpp"

namespace ckptdb::formats::tensorflow {
namespace {

constexpr std::uint64_t kTableMagic = 0xdb4775248b80fb57;
constexpr std::uint64_t kFooterBytes = 48;
constexpr std::uint64_t kTrailerBytes = 5;

struct BlockHandle {
  std::uint64_t offset;
  std::uint64_t size;

  static BlockHandle read(Cursor& in) { return {in.varint(), in.varint()}; }
};

std::string read_block(const Blob& file, const BlockHandle& handle) {
  constexpr std::uint64_t kLargestBlock = 64U << 20U;
  const std::string stored = file.part(handle.offset, handle.size).text(kLargestBlock);
  Cursor trailer(file.part(handle.offset + handle.size, kTrailerBytes));
  const auto codec = trailer.fixed<std::uint8_t>();
  if (trailer.fixed<std::uint32_t>() != Crc32c().add(bytes_in(stored)).add_fixed(codec).masked()) {
    malformed("the block at byte {} fails its checksum", handle.offset);
  }
  std::string plain;
  // The first call allocates nothing, whatever length the block claims.
  if (codec != 0 && (codec != 1 || !snappy::IsValidCompressedBuffer(stored.data(), stored.size()) ||
                     !snappy::Uncompress(stored.data(), stored.size(), &plain))) {
    malformed("the block at byte {} does not decompress", handle.offset);
  }
  return codec == 0 ? stored : plain;
}

/// Every entry is a restart, and so shares nothing of its key. Returns the block's handle.
std::string append_block(const Table& entries, std::string& file) {
  std::string block;
  std::string restarts;
  for (const auto& [key, value] : entries) {
    append_fixed(restarts, static_cast<std::uint32_t>(block.size()));
    for (const std::size_t length : {std::size_t{0}, key.size(), value.size()}) {
      append_varint(block, length);
    }
    block.append(key).append(value);
  }
  restarts.resize(std::max(restarts.size(), sizeof(std::uint32_t)));
  append_fixed(block.append(restarts),
               static_cast<std::uint32_t>(restarts.size() / sizeof(std::uint32_t)));
  std::string handle;
  append_varint(handle, file.size());
  append_varint(handle, block.size());
  block += '\0';
  append_fixed(file.append(block), Crc32c().add(bytes_in(block)).masked());
  return handle;
}

}  // namespace

bool ends_as_table(const Blob& file) {
  return file.size >= kFooterBytes &&
         Cursor(file.part(file.size - sizeof kTableMagic, sizeof kTableMagic))
                 .fixed<std::uint64_t>() == kTableMagic;
}

Table read_table(const Blob& file) {
  if (!ends_as_table(file)) {
    malformed("it is truncated, or is no index: it does not end as one does");
  }
  Cursor footer(file.part(file.size - kFooterBytes, kFooterBytes));
  (void)BlockHandle::read(footer);
  Table blocks;
  decode_block(read_block(file, BlockHandle::read(footer)), blocks);
  Table table;
  std::uint64_t end = 0;
  for (const auto& block : blocks) {
    Cursor in(Blob::of_text(block.second));
    const BlockHandle handle = BlockHandle::read(in);
    if (handle.offset < end) {
      malformed("its blocks overlap");
    }
    decode_block(read_block(file, handle), table);
    end = handle.offset + handle.size;
  }
  return table;
}

void decode_block(std::string block, Table& table) {
  constexpr std::uint64_t kWord = sizeof(std::uint32_t);
  const Blob whole = Blob::of_text(std::move(block));
  const auto restarts = Cursor(whole.part(whole.size - kWord, kWord)).fixed<std::uint32_t>();
  Cursor in(whole.part(0, whole.size - kWord * (restarts + std::uint64_t{1})));
  for (std::string key; in.left() > 0;) {
    const std::uint64_t shared = in.varint();
    const std::uint64_t added = in.varint();
    const std::uint64_t size = in.varint();
    if (shared > key.size() || added > 2 * limits::kNameBytes - shared) {
      malformed("a key in it is impossible or too long");
    }
    key = key.substr(0, shared) + in.text(added);
    if (!table.empty() && key <= table.rbegin()->first) {
      malformed("its keys are out of order at {}", quote(key));
    }
    table.emplace_hint(table.end(), key, in.text(size));
  }
}

std::string encode_table(const Table& table) {
  constexpr std::size_t kBlockBytes = 256U << 10U;
  std::string file;
  Table blocks;
  for (auto next = table.begin(); next != table.end();) {
    Table entries;
    for (std::size_t bytes = 0; next != table.end() && bytes < kBlockBytes; ++next) {
      bytes += next->first.size() + next->second.size();
      entries.insert(*next);
    }
    blocks[entries.rbegin()->first] = append_block(entries, file);
  }
  std::string footer = append_block({}, file);
  footer += append_block(blocks, file);
  footer.resize(kFooterBytes - sizeof kTableMagic);
  append_fixed(footer, kTableMagic);
  return file + footer;
}

}  // namespace ckptdb::formats::tensorflow
