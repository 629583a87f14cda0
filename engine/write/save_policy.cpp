#include "write/save_policy.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/fail.hpp"

namespace ckptdb::engine {

void SavePolicy::store(std::span<OpenTable> tables, PageWriter& writer) const {
  for (OpenTable& table : tables) {
    PatchTries tries;
    std::vector<std::size_t> whole;
    for (const std::size_t at : table.unshared) {
      if (table.change_of(at) == PageChange::None ? !try_store_saved(table, at, writer, tries)
                                                  : !try_store_edited(table, at, writer)) {
        whole.push_back(at);
      }
    }
    // Whole pages come after all the patches, so that both lie in runs.
    for (const std::size_t at : whole) {
      // A page that changes throughout at every save will not be read back to make a patch.
      const Page* earlier = table.neighbour_of(at);
      const bool is_rewritten = table.change_of(at) == PageChange::None && earlier != nullptr &&
                                !look_alike(earlier->sample, table.pages[at].sample);
      const bool packs =
          encoding_ == Encoding::Packed && table.change_of(at) != PageChange::Flatten;
      writer.write_whole(table, at, packs, is_rewritten ? Caching::Bypass : Caching::Keep);
    }
  }
}

void SavePolicy::patch_early(OpenTable& table, std::size_t at, PageWriter& writer) const {
  const auto patch = at == table.early_patches.size() && is_worth_comparing(table, at)
                         ? compare(table, at, writer)
                         : std::nullopt;
  if (patch) {
    table.early_patches.emplace_back(patch->codec, Bytes(patch->bytes.begin(), patch->bytes.end()));
  }
  // After two patches in a row, the other pages are likely to have changed too.
  if (patch && at == 1) {
    read_ahead_after(table, at, writer);
  }
}

bool SavePolicy::can_keep(const OpenTable& table, std::size_t at) const {
  const Page* earlier = table.neighbour_of(at);
  return earlier != nullptr && earlier->hash == table.pages[at].hash &&
         parent_.can_keep(*earlier, encoding_);
}

bool SavePolicy::may_build_on(const OpenTable& table, std::size_t at) const {
  return is_worth_comparing(table, at) && parent_.can_keep(table.neighbours[at], encoding_);
}

bool SavePolicy::is_worth_comparing(const OpenTable& table, std::size_t at) const {
  const Page* earlier = table.neighbour_of(at);
  return encoding_ != Encoding::Raw && earlier != nullptr &&
         earlier->hash != table.pages[at].hash && !table.is_all_zero(at) &&
         (table.edit || look_alike(earlier->sample, table.pages[at].sample)) &&
         ChainLimits::largest_patch(table.size_of(at)) > 0;
}

std::optional<EncodedLayer> SavePolicy::compare(const OpenTable& table, std::size_t at,
                                                PageWriter& writer) {
  const std::uint64_t size = table.size_of(at);
  std::span<std::byte> before;
  return damage_in([&] { before = writer.destination().view(table.neighbours[at], size); })
             ? std::nullopt
             : writer.encode_patch(table, at, before, ChainLimits::largest_patch(size));
}

/// Damage to the neighbour only means that the page is written whole.
bool SavePolicy::try_store_saved(OpenTable& table, std::size_t at, PageWriter& writer,
                                 PatchTries& tries) const {
  if (can_keep(table, at)) {
    return succeeds_undamaged([&] { table.pages[at].layers = kept_layers(table, at, writer); });
  }
  if (tries.left == 0 || !is_worth_comparing(table, at)) {
    return false;
  }
  if (at < table.early_patches.size()) {
    const auto& [codec, bytes] = table.early_patches[at];
    return try_patch(table, at, {codec, bytes}, writer);
  }
  --tries.left;
  const auto patch = compare(table, at, writer);
  if (!patch) {
    return false;
  }
  tries.left += 2;
  const bool is_stored = try_patch(table, at, *patch, writer);
  if (!std::exchange(tries.has_read_ahead, true)) {
    read_ahead_after(table, at, writer);
  }
  return is_stored;
}

/// The neighbour is always read and checked, or damage to it would get a new checksum.
bool SavePolicy::try_store_edited(OpenTable& table, std::size_t at, PageWriter& writer) const {
  const std::uint64_t size = table.size_of(at);
  const auto before = writer.destination().view(table.neighbours[at], size);
  const auto patch = is_worth_comparing(table, at)
                         ? writer.encode_patch(table, at, before, ChainLimits::largest_patch(size))
                         : std::nullopt;
  return patch && try_patch(table, at, *patch, writer);
}

/// `patch` is from the neighbour to the page.
bool SavePolicy::try_patch(OpenTable& table, std::size_t at, const EncodedLayer& patch,
                           PageWriter& writer) const {
  const Page& earlier = table.neighbours[at];
  const ChainLimits limits(table, at);
  const auto put_on = [&](std::vector<Layer> layers, const EncodedLayer& top) {
    layers.push_back(writer.append(table, top.codec, top.bytes, Caching::Keep));
    table.pages[at].layers = std::move(layers);
  };
  if (table.change_of(at) != PageChange::Flatten && parent_.can_keep(earlier, encoding_)) {
    const auto base = earlier.below_patches();
    std::span<std::byte> before;
    if (const std::uint64_t room = limits.room_for_merge(earlier, patch);
        room > 0 && !damage_in([&] {
          before = writer.destination().view_lower(earlier, table.size_of(at), base.size());
        })) {
      if (const auto merged = writer.encode_merged_patch(table, at, before, room)) {
        put_on({base.begin(), base.end()}, *merged);
        writer.append_step(table, at, patch);
        return true;
      }
    }
    if (limits.has_room(earlier, patch) &&
        succeeds_undamaged([&] { put_on(kept_layers(table, at, writer), patch); })) {
      return true;
    }
  }
  writer.append_step(table, at, patch);
  return false;
}

void SavePolicy::read_ahead_after(const OpenTable& table, std::size_t at,
                                  PageWriter& writer) const {
  std::vector<Layer> layers;
  for (std::size_t next = at + 1; next < table.neighbours.size(); ++next) {
    if (next >= table.pages.size() || is_worth_comparing(table, next)) {
      std::ranges::copy(table.neighbours[next].layers, std::back_inserter(layers));
    }
  }
  succeeds_undamaged([&] { writer.destination().read_ahead(layers); });
}

/// The neighbour's layers, with its patches moved out of any segment that is being vacated. A
/// patch is checked first, or damage to it would get a new checksum, which a follower trusts.
std::vector<Layer> SavePolicy::kept_layers(const OpenTable& table, std::size_t at,
                                           PageWriter& writer) const {
  std::vector<Layer> layers = table.neighbours[at].layers;
  for (Layer& layer : layers) {
    if (!parent_.can_share(layer.extent)) {
      layer = writer.append(table, layer.codec, writer.destination().checked_bytes(layer.extent),
                            Caching::Keep);
    }
  }
  return layers;
}

}  // namespace ckptdb::engine
