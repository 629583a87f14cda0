#include "compact/policies.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace ckptdb::engine {

bool RawPolicy::has_work(std::span<const OpenTable> tables) const {
  const Extent* last = nullptr;
  std::uint64_t last_end_in_box = 0;
  for (const OpenTable& table : tables) {
    for (const std::size_t at : table.unshared) {
      const Extent& extent = table.pages[at].layers[0].extent;
      const ByteRange range = table.box->paging.page_range(table.table, at);
      const bool is_apart = last != nullptr && last_end_in_box == range.offset &&
                            (last->segment != extent.segment || last->end() != extent.offset);
      if (!table.pages[at].is_raw() || !may_keep(extent) || is_apart ||
          extent.offset % raw_alignment(table.is_whole_box()) != 0) {
        return true;
      }
      last = &extent;
      last_end_in_box = range.end();
    }
  }
  return false;
}

void RawPolicy::store(std::span<OpenTable> tables, PageWriter& writer) const {
  for (OpenTable& table : tables) {
    std::vector<Layer> layers;
    for (const std::size_t at : table.unshared) {
      std::ranges::copy(table.pages[at].layers, std::back_inserter(layers));
    }
    writer.source().reader.read_ahead(layers);
    for (const std::size_t at : table.unshared) {
      writer.write_whole(table, at, /*packs=*/false, Caching::Bypass);
    }
  }
}

namespace {

using Layers = std::span<const Layer>;

enum class Attempt : std::uint8_t { Stored, TooLong, NoGain };

bool fits_on(Layers below, const EncodedLayer& top, std::uint64_t page_size, std::uint64_t most) {
  return chain_cost(below, page_size) + chain_cost(top.codec, top.bytes.size(), page_size) <= most;
}

void put_on(Layers below, Layer top, Page& page) {
  page.layers.assign(below.begin(), below.end());
  page.layers.push_back(top);
}

/// A short raw page could need more padding than moving it frees, and a packed one needs none.
Layer move_layer(const OpenTable& table, const Layer& layer, PageWriter& writer) {
  EncodedLayer moved{layer.codec, writer.source().reader.stored_bytes(layer.extent)};
  if (layer.codec == Codec::Raw && !table.is_whole_box() && layer.extent.size < kMappingAlignment) {
    moved = writer.encoder().encode_packed(moved.bytes, table.words());
  }
  return writer.append(table, moved.codec, moved.bytes, Caching::Bypass);
}

}  // namespace

bool DeltaPolicy::has_work(std::span<const OpenTable> tables) const {
  return std::ranges::any_of(tables, [&](const OpenTable& table) {
    return std::ranges::any_of(table.unshared, [&](std::size_t at) {
      return !is_final(table, at) || !may_keep(table.pages[at].layers.back().extent);
    });
  });
}

void DeltaPolicy::store(std::span<OpenTable> tables, PageWriter& writer) const {
  for (OpenTable& table : tables) {
    for (const std::size_t at : table.unshared) {
      if (!is_final(table, at) && !try_relink(table, at, writer)) {
        encode(table, at, writer);
      }
      if (Layer& top = table.pages[at].layers.back(); !may_keep(top.extent)) {
        top = move_layer(table, top, writer);
      }
    }
  }
}

bool DeltaPolicy::is_final(const OpenTable& table, std::size_t at) const {
  const Page& page = table.pages[at];
  if (page.layers.size() == 1) {
    // A raw page may have been left raw for a tag that shared it.
    return is_compacted_ && !page.is_raw();
  }
  const Page* neighbour = table.neighbour_of(at);
  const Layers below = Layers(page.layers).first(page.layers.size() - 1);
  // A chain that an earlier compaction chose stays, since a shorter one would take more room.
  return neighbour != nullptr &&
         (was_ever_compacted_ || chain_cost(page.layers, table.size_of(at)) <= kFullChain) &&
         std::ranges::mismatch(below, neighbour->layers).in1 == below.end();
}

/// A difference depends only on the bytes below it, so it outlasts a change in how they are stored.
/// Those bytes are the neighbour's, or those of a version that the neighbour's chain passes
/// through.
bool DeltaPolicy::try_relink(OpenTable& table, std::size_t at, PageWriter& writer) const {
  Page& page = table.pages[at];
  const Page* neighbour = table.neighbour_of(at);
  if (!was_ever_compacted_ || neighbour == nullptr || page.layers.size() == 1) {
    return false;
  }
  const Layer top = page.layers.back();
  const std::uint64_t size = table.size_of(at);
  const std::uint64_t most = std::max(kFullChain, chain_cost(page.layers, size));
  const auto try_on = [&](std::size_t count) {
    const Layers below = Layers(neighbour->layers).first(count);
    bool is_right = false;
    if (chain_cost(below, size) + chain_cost({&top, 1}, size) <= most) {
      succeeds_undamaged([&] {
        const auto bytes = writer.destination().view_lower(*neighbour, size, count);
        apply_layer(top.codec, writer.source().reader.stored_bytes(top.extent), bytes);
        is_right = hash_of(bytes) == page.hash;
      });
    }
    if (is_right) {
      put_on(below, top, page);
    }
    return is_right;
  };
  // A chain that started again on an old head now starts a few layers up.
  constexpr std::size_t kDeepestStart = 8;
  bool is_relinked = try_on(neighbour->layers.size());
  for (std::size_t count = page.layers.size() - 1;
       !is_relinked && count < std::min(kDeepestStart, neighbour->layers.size()); ++count) {
    is_relinked = try_on(count);
  }
  return is_relinked;
}

void DeltaPolicy::encode(OpenTable& table, std::size_t at, PageWriter& writer) const {
  Page& page = table.pages[at];
  const ByteView plain = writer.bytes_of(table, at);
  const bool is_known_to_stay =
      is_compacted_ && page.is_raw() &&
      writer.encoder().encode_whole(plain, table.words()).codec == Codec::Raw;
  if (is_known_to_stay || try_difference(table, at, plain, writer)) {
    return;
  }
  const auto [codec, bytes] = writer.encoder().encode_whole(plain, table.words());
  // The page keeps its single layer, unless the new layer gains enough to be worth writing.
  const std::uint64_t present = page.layers[0].extent.size;
  const std::uint64_t slack = page.is_raw() ? 0 : present / 32;
  if (page.layers.size() > 1 || bytes.size() + slack < present) {
    page.layers = {writer.append(table, codec, bytes, Caching::Bypass)};
  }
}

bool DeltaPolicy::try_difference(OpenTable& table, std::size_t at, ByteView plain,
                                 PageWriter& writer) const {
  Page& page = table.pages[at];
  const Page* neighbour = table.neighbour_of(at);
  // Older snapshots' chains will be built on this page. None is built on a save's patches.
  const std::uint64_t load = was_ever_compacted_ || page.layers.size() == 1
                                 ? statistics_.cost_of_dependents(page, plain.size())
                                 : 0;
  // However long those chains are, they get no longer if the page's own chain does not.
  const std::uint64_t most =
      std::max(std::min(kNewChain, kFullChain - std::min(load, kFullChain)),
               was_ever_compacted_ ? chain_cost(page.layers, plain.size()) : 0);
  const auto try_on = [&](std::size_t count) {
    const Layers below = Layers(neighbour->layers).first(count);
    ByteView base;
    if (!fits_on(below, {Codec::PlainPatch}, plain.size(), most) || !succeeds_undamaged([&] {
          base = writer.destination().view_lower(*neighbour, plain.size(), count);
        })) {
      return Attempt::TooLong;
    }
    const auto layer = writer.encoder().encode_difference(base, plain, table.words());
    if (!layer || !fits_on(below, *layer, plain.size(), most)) {
      return layer ? Attempt::TooLong : Attempt::NoGain;
    }
    put_on(below, writer.append(table, layer->codec, layer->bytes, Caching::Bypass), page);
    return Attempt::Stored;
  };
  const Attempt on_top = neighbour != nullptr ? try_on(neighbour->layers.size()) : Attempt::NoGain;
  // A full chain starts again on its first layer, which costs less than a new first layer does.
  return on_top == Attempt::Stored || (on_top == Attempt::TooLong && neighbour->layers.size() > 1 &&
                                       try_on(1) == Attempt::Stored);
}

}  // namespace ckptdb::engine
