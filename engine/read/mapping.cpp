#include "read/mapping.hpp"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/machine.hpp"
#include "core/workers.hpp"
#include "io/composite_region.hpp"
#include "io/region.hpp"
#include "read/page_reader.hpp"

namespace ckptdb::engine {
namespace {

const Extent* raw_base_of(const PlacedPage& placed) {
  const Page& page = placed.page;
  return page.has_raw_base() && page.layers[0].extent.size == placed.range.size
             ? &page.layers[0].extent
             : nullptr;
}

}  // namespace

void place_pages(PageReader& reader, const Box& box, std::uint64_t table,
                 std::vector<PlacedPage>& placed) {
  std::uint64_t number = 0;
  for (Page& page : reader.pages_of(box, table)) {
    placed.push_back({box.paging.page_range(table, number), std::move(page), number == 0});
    ++number;
  }
}

Run first_run(Run pages) {
  const auto last = std::ranges::adjacent_find(pages, [](const auto& page, const auto& next) {
    const Extent* here = raw_base_of(page);
    const Extent* there = raw_base_of(next);
    return here == nullptr || there == nullptr || here->segment != there->segment ||
           here->offset + here->size != there->offset || page.range.end() != next.range.offset;
  });
  return last == pages.end() ? pages : Run(pages.begin(), last + 1);
}

std::optional<Extent> raw_base(Run run) {
  const Extent* first = raw_base_of(run.front());
  if (first == nullptr) {
    return std::nullopt;
  }
  return Extent{first->segment, first->offset, run.back().range.end() - run.front().range.offset};
}

std::shared_ptr<std::byte> allocate_tensor(std::uint64_t size) {
  constexpr std::align_val_t kAligned{kVectorAlignment};
  return {static_cast<std::byte*>(::operator new(size, kAligned)),
          [](std::byte* memory) { ::operator delete(memory, kAligned); }};
}

PageMapper::PageMapper(const PinnedSnapshot& snapshot)
    : snapshot_(snapshot),
      files_(snapshot, ReadPattern::Scattered),
      reader_(files_),
      whole_reads_(snapshot),
      damaged_(snapshot.recorded_damage()),
      limit_(private_memory_limit_of(snapshot.store().options)) {}

void PageMapper::fetch(std::span<const TensorRecord* const> holders,
                       const Progress& progress) const {
  if (files_.remote() != nullptr) {
    ReadPlan plan(snapshot_);
    for (const TensorRecord* holder : holders) {
      plan.add_check(*holder);
    }
    plan.run(progress);
  }
}

std::vector<PlacedPage> PageMapper::pages_of(const Box& box) {
  std::vector<PlacedPage> placed;
  for (std::uint64_t table = 0; table < box.tables.size(); ++table) {
    if (const auto raw = damaged_.empty() ? reader_.raw_extent_of(box, table) : std::nullopt) {
      placed.push_back({box.paging.table_range(table), {{}, {{Codec::Raw, *raw}}}, true, true});
    } else {
      place_pages(reader_, box, table, placed);
    }
  }
  for (const PlacedPage& each : damaged_.empty() ? Run() : Run(placed)) {
    if (has_damaged_layer(damaged_, each.page)) {
      (void)reader_.view(each.page, each.range.size);
      DiskChecker(snapshot_).check(each.page, each.range.size);
    }
  }
  return placed;
}

std::vector<ByteRange> PageMapper::map_runs(std::string_view name, CompositeRegion& memory,
                                            const Box& box, Run pages, std::uint64_t shortest_run) {
  std::vector<ByteRange> written;
  // Zeros, and tables that snapshots share, leave short runs that even compaction cannot join.
  const auto is_fixed_boundary = [&](std::size_t at) {
    return at == pages.size() || pages[at].starts_table || pages[at].page.is_zero() ||
           pages[at - 1].page.is_zero();
  };
  for (std::size_t first = 0; first < pages.size();) {
    const Run run = first_run(pages.subspan(first));
    const auto base = raw_base(run);
    const bool is_worth_mapping =
        base && (base->size >= shortest_run ||
                 (is_fixed_boundary(first) && is_fixed_boundary(first + run.size())));
    const auto file = is_worth_mapping ? files_.open_to_map({&*base, 1}) : nullptr;
    const bool has_base =
        run[0].page.is_patched_zero() ||
        (file && memory.try_map(run[0].range.offset, *file, base->offset, base->size));
    const std::size_t earlier_fills = fills_.size();
    has_base ? patch(name, memory.bytes(), run) : copy_pages(name, memory.bytes(), box, run);
    for (const Fill& each : std::span(fills_).subspan(earlier_fills)) {
      const auto offset = static_cast<std::uint64_t>(each.memory.data() - memory.bytes().data());
      written.push_back({offset, each.memory.size()});
    }
    first += run.size();
  }
  return written;
}

void PageMapper::copy_pages(std::string_view name, std::span<std::byte> memory, const Box& box,
                            Run pages) {
  for (const auto& [range, page, starts_table, is_whole_table] : pages) {
    if (is_whole_table) {
      std::vector<PlacedPage> single;
      place_pages(reader_, box, range.offset / box.paging.table_size(), single);
      copy_pages(name, memory, box, single);
    } else if (!page.is_zero()) {
      spend(name, range.size);
      fills_.push_back({name, page, memory.subspan(range.offset, range.size), false});
    }
  }
}

void PageMapper::patch(std::string_view name, std::span<std::byte> memory, Run pages) {
  for (const auto& [range, page, starts_table, is_whole_table] : pages) {
    if (!page.patches().empty()) {
      fills_.push_back({name, page, memory.subspan(range.offset, range.size), true});
    }
  }
}

void PageMapper::copy(const TensorRecord& holder, std::span<std::byte> memory) {
  spend(holder.info.name, memory.size());
  whole_reads_.add(holder, {}, Tensor::view(holder.info.dtype, holder.info.shape, memory));
}

void PageMapper::finish(const Progress& progress) {
  constexpr std::size_t kPagesAtOnce = 32;
  std::vector<std::uint64_t> job_bytes;
  for (const Fill& each : fills_) {
    job_bytes.push_back(each.memory.size());
  }
  Workers workers(snapshot_.store().options.threads, progress);
  workers.run(job_bytes, [&](Batch batch) {
    PageReader reader(files_);
    for (std::size_t at = batch.first; at < batch.last; at += kPagesAtOnce) {
      const auto some = std::span(fills_).subspan(at, std::min(kPagesAtOnce, batch.last - at));
      fill(some, reader);
      for (const Fill& each : some) {
        workers.finished(each.memory.size());
      }
    }
  });
  whole_reads_.run(progress);
}

void PageMapper::fill(std::span<const Fill> fills, PageReader& reader) {
  std::vector<Layer> layers;
  for (const Fill& each : fills) {
    const auto wanted = each.has_base ? each.page.patches() : std::span(each.page.layers);
    layers.insert(layers.end(), wanted.begin(), wanted.end());
  }
  reader.read_ahead(layers);
  for (const Fill& each : fills) {
    std::uint64_t sixty_fourths = 0;
    with_context([&] { return snapshot_.describe(each.name); },
                 [&] {
                   if (each.has_base) {
                     reader.apply(each.page.patches(), each.memory, &sixty_fourths);
                   } else {
                     reader.read(each.page, each.memory);
                   }
                 });
    const std::uint64_t unit = std::max(each.memory.size() / 64, system_page_size());
    const auto units = static_cast<std::uint64_t>(std::popcount(sixty_fourths));
    spend(each.name, std::min(each.memory.size(), unit * units));
  }
}

void PageMapper::spend(std::string_view name, std::uint64_t bytes) {
  if ((spent_ += bytes) > limit_) {
    fail(ErrorCode::InvalidArgument,
         "mapping {} passes the private_memory_limit of {} bytes, because patched, packed and "
         "scattered pages have to be copied; compact the store with this snapshot as a head or "
         "tag, save with the raw encoding, or raise the limit",
         snapshot_.describe(name), limit_);
  }
}

namespace {

/// Below this size, copying a tensor costs less than a mapping of its own.
constexpr std::uint64_t kShortestOwnMapping = 64 * kKiB;
/// Memory that is mapped in shorter runs is several times slower to touch.
constexpr std::uint64_t kShortestMappedRun = kMiB;

/// Lays out tensors one by one, and then maps and copies for all of them together.
class TensorMapper {
 public:
  explicit TensorMapper(const PinnedSnapshot& snapshot) : snapshot_(snapshot), pages_(snapshot) {}

  /// As PageMapper::fetch().
  void fetch(std::span<const std::string> names, const Progress& progress) {
    std::vector<const TensorRecord*> holders;
    for (const std::string& name : names.first(snapshot_.store().is_bucket() ? names.size() : 0)) {
      holders.push_back(&snapshot_.holder_of(name));
    }
    pages_.fetch(holders, progress);
  }

  void add(MappedTensor& tensor, const TensorRecord& holder, bool verify) {
    if (verify && !snapshot_.store().is_bucket()) {
      pages_.check(holder);
    }
    if (holder.boxes.size() != 1) {
      copy(tensor, holder);
      return;
    }
    std::vector<PlacedPage> pages;
    about(tensor, [&] { pages = pages_.pages_of(holder.boxes[0]); });
    const Run run = first_run(pages);
    const auto base = raw_base(run);
    if (base && run.size() == pages.size() && base->offset % kVectorAlignment == 0) {
      std::erase_if(pages, [](const PlacedPage& each) { return each.page.is_raw(); });
      contiguous_.push_back({*base, &tensor, &holder, {pages.begin(), pages.end()}});
    } else if (!try_map_runs(tensor, holder.boxes[0], pages)) {
      copy(tensor, holder);
    }
  }

  void finish(const Progress& progress) {
    map_contiguous();
    pages_.finish(progress);
  }

 private:
  /// A tensor whose raw bases lie whole in one segment.
  struct Contiguous {
    Extent extent;
    MappedTensor* tensor;
    const TensorRecord* holder;
    std::vector<PlacedPage> patched;
  };

  struct SegmentMapping {
    MapSlots slots;
    Region region;
  };

  template <typename Work>
  void about(const MappedTensor& tensor, const Work& work) const {
    with_context([&] { return snapshot_.describe(tensor.info->name); }, work);
  }

  void copy(MappedTensor& tensor, const TensorRecord& holder) {
    const std::uint64_t size = byte_size(holder.info.dtype, holder.info.shape);
    const auto memory = allocate_tensor(size);
    tensor.memory = memory;
    tensor.bytes = {memory.get(), size};
    pages_.copy(holder, tensor.bytes);
  }

  /// One mapping of a segment serves all the tensors that lie whole in it. Tensors that share bytes
  /// on disk must not share memory, so each but the first is mapped or copied alone.
  void map_contiguous() {
    std::ranges::sort(contiguous_, {}, &Contiguous::extent);
    std::vector<Contiguous> together;
    for (Contiguous& next : contiguous_) {
      if (!together.empty() && together.back().extent.segment != next.extent.segment) {
        map_together(std::exchange(together, {}));
      }
      if (together.empty() || together.back().extent.end() <= next.extent.offset) {
        together.push_back(std::move(next));
      } else if (next.extent.size >= kShortestOwnMapping) {
        map_together({&next, 1});
      } else {
        copy(*next.tensor, *next.holder);
      }
    }
    if (!together.empty()) {
      map_together(together);
    }
  }

  void map_together(std::span<const Contiguous> tensors) {
    const Extent& first = tensors.front().extent;
    const auto mapping = std::make_shared<SegmentMapping>();
    std::vector<Extent> extents(tensors.size());
    std::ranges::transform(tensors, extents.begin(), &Contiguous::extent);
    about(*tensors.back().tensor, [&] {
      if (const auto file = pages_.files().open_to_map(extents);
          file && mapping->slots.try_hold(1)) {
        mapping->region = Region(*file, first.offset, tensors.back().extent.end() - first.offset);
      }
    });
    for (const auto& [extent, tensor, holder, patched] : tensors) {
      if (!mapping->region.bytes().empty()) {
        tensor->memory = mapping;
        tensor->bytes = mapping->region.bytes().subspan(extent.offset - first.offset, extent.size);
        pages_.patch(tensor->info->name, tensor->bytes, patched);
      } else {
        copy(*tensor, *holder);
      }
    }
  }

  bool try_map_runs(MappedTensor& tensor, const Box& box, Run pages) {
    const std::uint64_t size = pages.back().range.end();
    const auto memory = size >= kShortestOwnMapping ? CompositeRegion::try_reserve(size) : nullptr;
    if (memory) {
      tensor.memory = memory;
      tensor.bytes = memory->bytes();
      pages_.map_runs(tensor.info->name, *memory, box, pages, kShortestMappedRun);
    }
    return memory != nullptr;
  }

  const PinnedSnapshot& snapshot_;
  PageMapper pages_;
  std::vector<Contiguous> contiguous_;
};

}  // namespace

std::vector<std::shared_ptr<MappedTensor>> map_tensors(const Pin& snapshot,
                                                       std::span<const std::string> names,
                                                       const MapOptions& options) {
  TensorMapper mapper(*snapshot);
  mapper.fetch(names, options.progress);
  std::vector<std::shared_ptr<MappedTensor>> tensors;
  for (const std::string& name : names) {
    const TensorRecord& record = snapshot->tensor(name);
    tensors.push_back(std::make_shared<MappedTensor>(MappedTensor{{snapshot, &record.info}}));
    mapper.add(*tensors.back(), snapshot->manifest().tensors().holder_of(record), options.verify);
  }
  mapper.finish(options.progress);
  return tensors;
}

}  // namespace ckptdb::engine
