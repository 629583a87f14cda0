#include "read/page_reader.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "codec/patch.hpp"
#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/workers.hpp"
#include "format/segment.hpp"

namespace ckptdb::engine {

std::shared_ptr<const Readable> OpenSegments::open(SegmentId id) {
  constexpr std::size_t kMostOpen = 128;
  const std::scoped_lock lock(mutex_);
  auto known = open_.find(id);
  if (known == open_.end()) {
    if (open_.size() == kMostOpen) {
      open_.erase(std::ranges::min_element(open_, {},
                                           [](const auto& each) { return each.second.last_use; }));
    }
    auto file = segments_ ? segments_->try_open(id, pattern_) : nullptr;
    if (!file) {
      segments_ = located().segments;
      file = segments_->open(id, pattern_);
    }
    known = open_.emplace(id, Open{std::move(file)}).first;
  }
  known->second.last_use = ++uses_;
  return known->second.file;
}

std::shared_ptr<const File> OpenSegments::open_to_map(std::span<const Extent> extents) {
  return remote() != nullptr ? remote()->try_open_copy(extents)
                             : std::dynamic_pointer_cast<const File>(open(extents[0].segment));
}

unsigned OpenSegments::fewest_readers() const {
  constexpr unsigned kFewestBucketReaders = 12;
  return remote() != nullptr ? kFewestBucketReaders : kFewestReaders;
}

void OpenSegments::prefetch_tables(std::span<const TableRef> tables) {
  if (remote() != nullptr) {
    std::vector<Extent> extents;
    for (const TableRef& table : tables) {
      if (table.stored() != nullptr) {
        extents.push_back(table.stored()->extent);
      }
    }
    tables_.fetch(*remote(), pattern_, std::move(extents));
  }
}

std::size_t OpenSegments::jobs_at_once(std::span<const std::uint64_t> job_bytes) const {
  std::size_t count = 1;
  for (std::uint64_t bytes = job_bytes[0]; remote() != nullptr && count < job_bytes.size() &&
                                           (bytes += job_bytes[count]) <= kPrefetchBytes;) {
    ++count;
  }
  return count;
}

void OpenSegments::record_damage(std::span<const Extent> extents) {
  // A store that has lost all its pages must not be filled with notes.
  constexpr std::uint64_t kMostNotes = 4096;
  engine::record_damage(located(), extents,
                        damaged_extents_.fetch_add(extents.size()) < kMostNotes);
}

void PatchWindows::open_on(const std::vector<Extent>& runs) {
  windows_.clear();
  for (const Extent& run : runs) {
    windows_.push_back({run});
  }
}

std::optional<ByteView> PatchWindows::try_read(const Extent& patch) {
  constexpr std::uint64_t kBytesForAll = 512 * kKiB;
  const auto window = std::ranges::partition_point(windows_, [&](const Window& each) {
    return std::pair(each.run.segment, each.run.end()) <= std::pair(patch.segment, patch.offset);
  });
  if (window == windows_.end() || !window->run.contains(patch) ||
      patch.size > kBytesForAll / windows_.size()) {
    return std::nullopt;
  }
  const std::uint64_t share = kBytesForAll / windows_.size();
  const auto number = static_cast<std::uint64_t>(window - windows_.begin());
  const auto memory = memory_.take(kBytesForAll).subspan(number * share, share);
  if (!window->shown.contains(patch)) {
    window->shown = {};
    const auto wanted = memory.first(std::min(share, window->run.end() - patch.offset));
    // A file that is cut short may still hold this patch.
    const std::uint64_t found = files_.open(patch.segment)->read_up_to(patch.offset, wanted);
    window->shown = {patch.segment, patch.offset, found};
  }
  if (!window->shown.contains(patch)) {
    return std::nullopt;
  }
  return memory.subspan(patch.offset - window->shown.offset, patch.size);
}

/// A page's hash covers all of its layers together, so every layer is recorded as damaged.
template <typename Work>
void PageReader::recording_damage(std::span<const Layer> layers, const Work& work) {
  if (const auto damage = damage_in(work)) {
    std::vector<Extent> extents(layers.size());
    std::ranges::transform(layers, extents.begin(), &Layer::extent);
    files_.record_damage(extents);
    throw Error(*damage);
  }
}

std::vector<Page> PageReader::pages_of(const Box& box, std::uint64_t table) {
  const auto* stored = std::get_if<StoredTable>(&box.tables[table]);
  if (stored == nullptr) {
    return {std::get<Page>(box.tables[table])};
  }
  std::vector<Page> pages;
  recording_damage(std::array{Layer{.extent = stored->extent}}, [&] {
    const auto file = files_.open(stored->extent.segment);
    auto fetched = files_.tables().find(stored->extent);
    fetched = fetched ? fetched : prefetched_.find(stored->extent);
    pages = fetched && hash_of(*fetched) == stored->checksum
                ? decode_page_table(*file, *fetched, *stored)
                : read_page_table(*file, *stored);
    if (pages.size() != box.paging.pages_in(table)) {
      fail(ErrorCode::Corruption, "{} does not list the pages that its manifest says",
           quote(file->path().native()));
    }
  });
  return pages;
}

std::optional<Extent> PageReader::raw_extent_of(const Box& box, std::uint64_t table) {
  std::optional<Extent> run;
  if (const auto* stored = std::get_if<StoredTable>(&box.tables[table])) {
    (void)damage_in([&] {
      const ByteView record = stored_bytes(stored->extent);
      ByteReader in(record);
      if (hash_of(record) == stored->checksum) {
        run = raw_extent_in(in, box.paging.page_size, box.paging.table_range(table).size);
      }
    });
  }
  return run;
}

void PageReader::read_ahead(std::span<const Layer> layers) {
  // Advice brings in small folios, which are slower to copy from than the kernel's own read-ahead.
  constexpr std::uint64_t kLongRun = 2 * kMiB;
  std::vector<Extent> patches;
  std::vector<Extent> others;
  for (const Layer& layer : layers) {
    (is_patch(layer.codec) ? patches : others).push_back(layer.extent);
  }
  if (const RemoteSegments* remote = files_.remote()) {
    others.insert(others.end(), patches.begin(), patches.end());
    prefetched_.fetch(*remote, files_.pattern(), std::move(others));
    patches_.open_on(joined(std::move(patches), 0));
    return;
  }
  patches = joined(std::move(patches), 0);
  patches_.open_on(patches);
  others.insert(others.end(), patches.begin(), patches.end());
  const std::vector<Extent> runs = joined(std::move(others), kMappingAlignment);
  for (const Extent& run : runs) {
    if (runs.size() > 1 && run.size < kLongRun && files_.uses_the_cache()) {
      files_.open(run.segment)->start_read_ahead(run.offset, run.size);
    }
  }
}

void PageReader::read(const Page& page, std::span<std::byte> out) {
  recording_damage(page.layers, [&] {
    assemble(page.layers, out);
    if (!page.is_zero()) {
      check(page, hash_of(out));
    }
  });
}

void PageReader::stream(const Page& page, std::span<std::byte> out) {
  if (page.is_zero()) {
    assemble(page.layers, out);
    return;
  }
  const auto cached = page_.take(out.size());
  recording_damage(page.layers, [&] {
    auto plain = page.is_raw() ? prefetched_.find(page.layers[0].extent) : std::nullopt;
    if (!plain || plain->size() != out.size()) {
      assemble(page.layers, cached);
      plain = cached;
    }
    check(page, hash_and_stream(*plain, out.data()));
  });
}

std::span<std::byte> PageReader::view(const Page& page, std::uint64_t size) {
  const auto out = page_.take(size);
  read(page, out);
  return out;
}

std::span<std::byte> PageReader::view_lower(const Page& page, std::uint64_t size,
                                            std::size_t count) {
  const auto lower = lower_.take(size);
  const auto whole = page_.take(size);
  const std::span<const Layer> layers = page.layers;
  recording_damage(layers, [&] {
    assemble(layers.first(count), lower);
    std::ranges::copy(lower, whole.begin());
    for (const Layer& layer : layers.subspan(count)) {
      decode(layer.extent, [&](ByteView stored) { apply_layer(layer.codec, stored, whole); });
    }
    check(page, hash_of(whole));
  });
  return lower;
}

template <typename Decode>
void PageReader::decode(const Extent& extent, const Decode& work) {
  const ByteView stored = stored_bytes(extent);
  with_context([&] { return quote(files_.open(extent.segment)->path().native()); },
               [&] { work(stored); });
}

void PageReader::apply(std::span<const Layer> patches, std::span<std::byte> page,
                       std::uint64_t* written) {
  for (const Layer& patch : patches) {
    recording_damage({&patch, 1}, [&] {
      decode(patch.extent, [&](ByteView stored) {
        apply_patch({patch.codec, stored}, page, {.written = written});
      });
    });
  }
}

std::optional<ByteView> PageReader::at_hand(const Extent& extent) {
  const auto fetched = prefetched_.find(extent);
  return fetched ? fetched : patches_.try_read(extent);
}

ByteView PageReader::stored_bytes(const Extent& extent) {
  if (const auto bytes = at_hand(extent)) {
    return *bytes;
  }
  const auto stored = layer_.take(extent.size);
  files_.open(extent.segment)->read(extent.offset, stored);
  return stored;
}

ByteView PageReader::checked_bytes(const Extent& extent) {
  const ByteView stored = stored_bytes(extent);
  if (files_.footers().checksum_of(extent) != hash_of(stored)) {
    fail(ErrorCode::Corruption, "{} is damaged: the layer at byte {} fails its checksum",
         quote(files_.open(extent.segment)->path().native()), extent.offset);
  }
  return stored;
}

void PageReader::assemble(std::span<const Layer> layers, std::span<std::byte> out) {
  if (layers.empty() || !is_base(layers[0].codec)) {
    std::memset(out.data(), 0, out.size());
  }
  for (const Layer& layer : layers) {
    if (layer.codec == Codec::Raw && layer.extent.size == out.size() && !at_hand(layer.extent)) {
      files_.open(layer.extent.segment)->read(layer.extent.offset, out);
    } else {
      decode(layer.extent, [&](ByteView stored) { apply_layer(layer.codec, stored, out); });
    }
  }
}

void PageReader::check(const Page& page, const Hash& found) {
  if (found != page.hash) {
    const Extent& extent = page.layers.back().extent;
    fail(ErrorCode::Corruption, "{} is damaged: the page at byte {} fails its checksum",
         quote(files_.open(extent.segment)->path().native()), extent.offset);
  }
}

void DiskChecker::expect(std::span<const Layer> layers) {
  reader_.read_ahead(layers);
  at_hand_ = {};
}

void DiskChecker::check(const Page& page, std::uint64_t size) {
  // Each read goes to the disk, and small tensors lie side by side.
  constexpr std::uint64_t kSmallPage = 64 * kKiB;
  constexpr std::uint64_t kRunBytes = 4 * kMiB;
  if (page.layers.size() == 1 && size <= kSmallPage && !at_hand_.contains(page.layers[0].extent)) {
    at_hand_ = {page.layers[0].extent.segment, page.layers[0].extent.offset, kRunBytes};
    reader_.expect_reads_in(at_hand_);
  }
  (void)reader_.view(page, size);
}

bool has_damaged_layer(const std::set<Extent>& damaged, const Page& page) {
  return std::ranges::any_of(page.layers,
                             [&](const Layer& layer) { return damaged.contains(layer.extent); });
}

}  // namespace ckptdb::engine
