#include "format/page.hpp"

#include <algorithm>
#include <utility>

#include "ckptdb/limits.hpp"

namespace ckptdb::engine {
namespace {

constexpr std::uint64_t kMostLayers = 255;

}  // namespace

std::span<const Layer> Page::patches() const {
  const auto below = std::find_if(layers.rbegin(), layers.rend(),
                                  [](const Layer& layer) { return layer.codec != Codec::Patch; });
  return {below.base(), layers.end()};
}

Hash digest_of(std::span<const Page> pages) {
  if (pages.size() == 1) {
    return pages[0].hash;
  }
  std::vector<Hash> hashes(pages.size());
  std::ranges::transform(pages, hashes.begin(), &Page::hash);
  return hash_of(std::as_bytes(std::span(hashes)));
}

void ExtentWriter::extent(const Extent& extent) {
  const auto [position, is_new] = positions_.try_emplace(extent.segment, segments_.size());
  if (is_new) {
    segments_.push_back(extent.segment);
  }
  varint(position->second);
  varint(extent.offset);
  varint(extent.size);
}

void ExtentWriter::page(const Page& page) {
  fixed(page.hash);
  fixed(page.sample);
  list(page.layers, [&](const Layer& layer) {
    fixed(layer.codec);
    extent(layer.extent);
  });
}

Bytes ExtentWriter::finish() {
  ByteWriter out;
  out.list(std::exchange(segments_, {}), [&](const SegmentId& segment) { out.fixed(segment); });
  out.raw(take());
  positions_.clear();
  return out.take();
}

ExtentReader::ExtentReader(ByteReader& in)
    : in_(in), segments_(in.list([&] { return in.fixed<SegmentId>(); })) {}

Extent ExtentReader::extent() {
  const std::uint64_t position = in_.varint();
  expect(position < segments_.size(), "points to a segment that it does not list");
  return {segments_[position], in_.varint_up_to(limits::kTensorBytes),
          in_.varint_up_to(kLongestExtent)};
}

Page ExtentReader::page() {
  Page page{.hash = in_.fixed<Hash>(), .sample = in_.fixed<Sample>()};
  in_.each([&] {
    const auto codec = in_.fixed<Codec>();
    expect(codec >= Codec::Raw && codec <= Codec::Delta, "holds a page of no known codec");
    expect(page.is_zero() || !is_base(codec), "holds a page with two bases");
    expect(page.layers.size() < kMostLayers, "holds a page with too many layers");
    page.layers.push_back({codec, extent()});
  });
  return page;
}

Bytes encode_page_table(std::span<const Page> pages) {
  ExtentWriter out;
  out.list(pages, [&](const Page& page) { out.page(page); });
  return out.finish();
}

std::vector<Page> decode_page_table(ByteReader& in) {
  ExtentReader extents(in);
  return in.list([&] { return extents.page(); });
}

}  // namespace ckptdb::engine
