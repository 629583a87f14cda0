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
                                  [](const Layer& layer) { return !is_patch(layer.codec); });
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
  const auto write = [&](const Layer& layer) {
    fixed(layer.codec);
    extent(layer.extent);
  };
  varint(page.layers.size() + (page.step ? 1 : 0));
  std::ranges::for_each(page.layers, write);
  if (page.step) {
    fixed(kStepPatchContent);
    fixed(page.step->from);
    write(page.step->patch);
  }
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
  const std::uint64_t count = in_.varint();
  expect(count <= kMostLayers, "holds a page with too many layers");
  page.layers.reserve(count);
  for (std::uint64_t at = 0; at < count; ++at) {
    const auto codec = in_.fixed<Codec>();
    if (codec == Codec{kStepPatchContent} && at + 1 == count) {
      page.step = std::make_shared<StepPatch>(
          StepPatch{in_.fixed<std::uint64_t>(), {in_.fixed<Codec>(), extent()}});
      expect(is_patch(page.step->patch.codec), "holds a step that is no patch");
    } else {
      expect(codec >= Codec::Raw && codec <= Codec::CodedPatch, "holds a page of no known codec");
      expect(page.is_zero() || !is_base(codec), "holds a page with two bases");
      page.layers.push_back({codec, extent()});
    }
  }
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

std::optional<Extent> raw_extent_in(ByteReader& in, std::uint64_t page_size,
                                    std::uint64_t table_size) {
  ExtentReader extents(in);
  Extent run;
  bool is_run = in.varint() == divide_up(table_size, page_size);
  while (is_run && run.size < table_size) {
    (void)in.raw(sizeof(Hash) + sizeof(Sample));
    is_run = in.varint() == 1 && in.fixed<Codec>() == Codec::Raw;
    const Extent page = is_run ? extents.extent() : Extent();
    run = run.size == 0 ? Extent{page.segment, page.offset} : run;
    is_run = is_run &&
             page == Extent{run.segment, run.end(), std::min(page_size, table_size - run.size)};
    run.size += page.size;
  }
  return is_run ? std::optional(run) : std::nullopt;
}

}  // namespace ckptdb::engine
