#include "write/page_writer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/fail.hpp"
#include "core/names.hpp"

namespace ckptdb::engine {
namespace {

/// Goes by the hash and not the bytes, which the caller might have changed since it was taken.
bool is_all_zero(const NewPage& fresh) {
  return fresh.page.sample == Sample{} && fresh.page.hash == hash_of_zeros(fresh.bytes.size());
}

/// A page stored under another hash would be unreadable, and every later snapshot could share it.
void check_unchanged(const NewPage& fresh, const Hash& stored) {
  if (stored != fresh.page.hash) {
    fail(ErrorCode::Conflict, "{} changed while it was being saved", quote_node(fresh.tensor));
  }
}

}  // namespace

Page PageWriter::write_plain(const NewPage& fresh, Caching caching) {
  if (!base_.packs() || is_all_zero(fresh)) {
    return write_raw(fresh, caching);
  }
  Packer& packer = lane().packer();
  const auto copy = steady_copy_.take(fresh.bytes.size());
  std::memcpy(copy.data(), fresh.bytes.data(), copy.size());
  check_unchanged(fresh, hash_of(copy));
  const auto packed = packer.pack(copy, fresh.words);
  if (!packed) {
    return write_raw(fresh, caching);
  }
  Page page = fresh.page;
  const auto content = static_cast<std::uint8_t>(Codec::Packed);
  page.layers = {{Codec::Packed, lane().segment().append(content, *packed, 1, caching).extent}};
  return page;
}

Page PageWriter::write_raw(const NewPage& fresh, Caching caching) {
  Page page = fresh.page;
  if (!is_all_zero(fresh)) {
    const auto stored = lane().segment().append(static_cast<std::uint8_t>(Codec::Raw), fresh.bytes,
                                                raw_alignment(fresh.is_whole_box), caching);
    check_unchanged(fresh, stored.checksum);
    page.layers = {{Codec::Raw, stored.extent}};
  }
  return page;
}

std::optional<Page> PageWriter::try_patch(const NewPage& fresh, const Page& earlier,
                                          std::span<std::byte> before, std::uint64_t most_bytes) {
  if (is_all_zero(fresh)) {
    return fresh.page;
  }
  PatchEncoder& encoder = lane().patch_encoder();
  const auto patch = encoder.encode(before, fresh.bytes, fresh.words.size, most_bytes);
  if (!patch) {
    return std::nullopt;
  }
  apply_patch(*patch, before);
  check_unchanged(fresh, hash_of(before));
  Page page = fresh.page;
  page.layers = keep(earlier).layers;
  page.layers.push_back(append_patch(*patch));
  return page;
}

Page PageWriter::keep(Page page) {
  for (Layer& layer : page.layers) {
    if (!base_.can_share(layer.extent)) {
      layer = append_patch(reader_.stored_bytes(layer.extent));
    }
  }
  return page;
}

bool PageWriter::try_share_table(const PageTable& table, std::span<const Page> pages,
                                 PageTable& result) {
  const auto* stored = std::get_if<StoredTable>(&table);
  if ((stored != nullptr && !base_.can_share(stored->extent)) ||
      !std::ranges::all_of(pages, [&](const Page& page) { return base_.can_share(page); })) {
    return false;
  }
  if (stored != nullptr) {
    count(stored->extent);
  }
  count(pages);
  result = table;
  return true;
}

void PageWriter::write_table(std::vector<Page> pages, PageTable& result) {
  count(pages);
  if (pages.size() == 1) {
    result = std::move(pages[0]);
  } else {
    unwritten_tables_.push_back({&result, digest_of(pages), encode_page_table(pages)});
  }
}

BytesUsed PageWriter::finish() {
  // Tables go last, so that they do not come between the pages of a tensor.
  for (const UnwrittenTable& table : unwritten_tables_) {
    const auto stored = lane().segment().append(kPageTableContent, table.bytes, 1);
    *table.result = StoredTable{stored.extent, stored.checksum, table.digest};
    count(stored.extent);
  }
  return std::move(used_);
}

Lane& PageWriter::lane() {
  if (!lane_) {
    lane_ = lanes_.borrow();
  }
  return *lane_;
}

Layer PageWriter::append_patch(ByteView patch) {
  return {Codec::Patch,
          lane().segment().append(static_cast<std::uint8_t>(Codec::Patch), patch, 1).extent};
}

void PageWriter::count(const Extent& extent) { used_[extent.segment] += use_of(extent); }

void PageWriter::count(std::span<const Page> pages) {
  for (const Page& page : pages) {
    for (const Layer& layer : page.layers) {
      count(layer.extent);
    }
  }
}

}  // namespace ckptdb::engine
