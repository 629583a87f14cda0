#include "replicate/copy_policy.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "write/page_encoder.hpp"

namespace ckptdb::engine {

bool DestinationLayers::has(const Extent& extent, const Hash& checksum, PageReader& reader) {
  if (footers_.checksum_of(extent) != checksum) {
    return false;
  }
  if (const std::scoped_lock lock(mutex_); sound_.contains(extent)) {
    return true;
  }
  bool matches = false;
  succeeds_undamaged([&] { matches = hash_of(reader.stored_bytes(extent)) == checksum; });
  if (const std::scoped_lock lock(mutex_); matches) {
    sound_.add(extent);
  }
  return matches;
}

namespace {

/// For a page that changes a little at a time, whose chain the destination has in another form.
bool try_patch_neighbour(OpenTable& table, std::size_t at, PageWriter& writer) {
  Page& page = table.pages[at];
  const Page* neighbour = table.neighbour_of(at);
  if (neighbour == nullptr || page.patches().empty() ||
      !look_alike(neighbour->sample, page.sample)) {
    return false;
  }
  const std::uint64_t size = table.size_of(at);
  const std::uint64_t room = ChainLimits::largest_patch(size);
  std::span<std::byte> base;
  if (room == 0 ||
      !succeeds_undamaged([&] { base = writer.destination().view(*neighbour, size); })) {
    return false;
  }
  const auto patch = writer.encode_patch(table, at, base, room);
  if (!patch || !ChainLimits(table, at).has_room(*neighbour, *patch)) {
    return false;
  }
  page.layers = neighbour->layers;
  page.layers.push_back(writer.append(table, patch->codec, patch->bytes, Caching::Bypass));
  return true;
}

}  // namespace

void CopyPolicy::store(std::span<OpenTable> tables, PageWriter& writer) const {
  OpenTable& table = tables[0];
  std::vector<std::size_t> in_place(table.pages.size());
  std::size_t deepest = 0;
  for (const std::size_t at : table.unshared) {
    in_place[at] = share_lower_layers(table, at, writer);
    deepest = std::max(deepest, table.pages[at].layers.size());
  }
  // Depth by depth, so that raw bases come to lie side by side, as do one commit's patches.
  for (std::size_t depth = 0; depth < deepest; ++depth) {
    for (const std::size_t at : table.unshared) {
      std::vector<Layer>& layers = table.pages[at].layers;
      if (depth >= in_place[at] && depth < layers.size()) {
        layers[depth] = copy(table, layers[depth], writer);
      }
    }
  }
}

std::size_t CopyPolicy::share_lower_layers(OpenTable& table, std::size_t at,
                                           PageWriter& writer) const {
  Page& page = table.pages[at];
  const std::uint64_t size = table.size_of(at);
  const Page* neighbour = table.neighbour_of(at);
  const std::size_t common = neighbour != nullptr ? layers_in_common(page, *neighbour, writer) : 0;
  std::uint64_t missing = 0;
  bool can_be_checked = true;
  for (const Layer& layer : std::span(page.layers).subspan(common)) {
    missing += layer.extent.size;
    can_be_checked =
        can_be_checked && layer.extent.size <= size && source_.checksum_of(layer.extent);
  }
  if (common == 0 && try_patch_neighbour(table, at, writer)) {
    return page.layers.size();
  }
  if (!can_be_checked || (missing > size && !is_followed_)) {
    writer.write_whole(table, at, /*packs=*/false, Caching::Bypass);
    return 1;
  }
  if (common > 0) {
    std::copy_n(neighbour->layers.begin(), common, page.layers.begin());
  }
  return common;
}

std::size_t CopyPolicy::layers_in_common(const Page& page, const Page& neighbour,
                                         PageWriter& writer) const {
  const auto are_equal = [&](const Layer& ours, const Layer& theirs) {
    if (ours.codec != theirs.codec || ours.extent.size != theirs.extent.size) {
      return false;
    }
    const auto checksum = source_.checksum_of(ours.extent);
    return checksum && destination_.has(theirs.extent, *checksum, writer.destination());
  };
  const auto first_apart = std::ranges::mismatch(page.layers, neighbour.layers, are_equal).in1;
  return static_cast<std::size_t>(first_apart - page.layers.begin());
}

Layer CopyPolicy::copy(const OpenTable& table, const Layer& layer, PageWriter& writer) const {
  const ByteView bytes = writer.source().reader.stored_bytes(layer.extent);
  if (hash_of(bytes) != source_.checksum_of(layer.extent)) {
    fail(ErrorCode::Corruption, "a page of it fails its checksum");
  }
  return writer.append(table, layer.codec, bytes, Caching::Bypass);
}

}  // namespace ckptdb::engine
