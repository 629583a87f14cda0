#include "read/page_reader.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "format/envelope.hpp"

namespace ckptdb::engine {

std::vector<Page> PageReader::pages_of(const Box& box, std::uint64_t table) {
  const auto* stored = std::get_if<StoredTable>(&box.tables[table]);
  if (stored == nullptr) {
    return {std::get<Page>(box.tables[table])};
  }
  const auto file = files_.open(stored->extent.segment);
  const Bytes record =
      read_checked(*file, stored->extent.offset, stored->extent.size, stored->checksum);
  return decode_record(*file, record, [&](ByteReader& in) {
    auto pages = decode_page_table(in);
    expect(pages.size() == box.paging.pages_in(table) && digest_of(pages) == stored->digest,
           "does not list the pages that its manifest says");
    return pages;
  });
}

void PageReader::read_ahead(std::span<const Page* const> pages) {
  // Advice brings in small folios, which are slower to copy from than the kernel's own read-ahead.
  constexpr std::uint64_t kLongRun = 2 * kMiB;
  constexpr std::uint64_t kLargestGap = 64 * kKiB;
  std::vector<Extent> extents;
  for (const Page* page : pages) {
    for (const Layer& layer : page->layers) {
      extents.push_back(layer.extent);
    }
  }
  std::ranges::sort(extents);
  std::vector<Extent> runs;
  for (const Extent& extent : extents) {
    if (!runs.empty() && runs.back().segment == extent.segment &&
        extent.offset <= runs.back().end() + kLargestGap) {
      runs.back().size = extent.end() - runs.back().offset;
    } else {
      runs.push_back(extent);
    }
  }
  for (const Extent& run : runs) {
    if (runs.size() > 1 && run.size < kLongRun) {
      files_.open(run.segment)->start_read_ahead(run.offset, run.size);
    }
  }
}

void PageReader::read(const Page& page, std::span<std::byte> out) {
  assemble(page, out);
  if (!page.is_zero()) {
    check(page, hash_of(out));
  }
}

void PageReader::stream(const Page& page, std::span<std::byte> out) {
  if (page.is_zero()) {
    assemble(page, out);
    return;
  }
  const auto cached = page_.take(out.size());
  assemble(page, cached);
  check(page, hash_and_stream(cached, out.data()));
}

ByteView PageReader::view(const Page& page, std::uint64_t size) {
  const auto out = page_.take(size);
  read(page, out);
  return out;
}

void PageReader::assemble(const Page& page, std::span<std::byte> out) {
  if (page.is_zero() || !is_base(page.layers[0].codec)) {
    std::ranges::fill(out, std::byte{0});
  }
  for (const Layer& layer : page.layers) {
    const auto file = files_.open(layer.extent.segment);
    if (layer.codec == Codec::Raw && layer.extent.size == out.size()) {
      file->read(layer.extent.offset, out);
      continue;
    }
    const auto stored = layer_.take(layer.extent.size);
    file->read(layer.extent.offset, stored);
    with_context([&] { return cite(file->path().native()); },
                 [&] { apply_layer(layer.codec, stored, out); });
  }
}

void PageReader::check(const Page& page, const Hash& found) {
  if (found != page.hash) {
    const Extent& extent = page.layers.back().extent;
    fail(ErrorCode::Corruption, "{} is damaged: the page at byte {} fails its checksum",
         cite(files_.open(extent.segment)->path().native()), extent.offset);
  }
}

}  // namespace ckptdb::engine
