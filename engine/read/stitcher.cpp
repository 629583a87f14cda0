#include "read/stitcher.hpp"

#include <algorithm>
#include <new>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/machine.hpp"
#include "core/workers.hpp"
#include "read/disk_checker.hpp"

namespace ckptdb::engine {

std::shared_ptr<std::byte> allocate_tensor(std::uint64_t size) {
  constexpr std::align_val_t kAligned{kVectorAlignment};
  return {static_cast<std::byte*>(::operator new(size, kAligned)),
          [](std::byte* memory) { ::operator delete(memory, kAligned); }};
}

Stitcher::Stitcher(const PinnedSnapshot& snapshot)
    : snapshot_(snapshot),
      files_(snapshot, SegmentFiles::Pattern::Scattered),
      reader_(files_),
      whole_reads_(snapshot),
      damaged_(snapshot.recorded_damage()),
      limit_(snapshot.store().options.private_memory_limit.value_or(usable_memory() / 2)) {}

std::vector<PlacedPage> Stitcher::pages_of(const Box& box) {
  std::vector<PlacedPage> placed;
  placed.reserve(std::min(box.paging.page_count(), kMiB));
  for (std::uint64_t table = 0; table < box.tables.size(); ++table) {
    place_pages(reader_, box, table, placed);
  }
  for (const PlacedPage& each : damaged_.empty() ? Run() : Run(placed)) {
    if (has_damaged_layer(damaged_, each.page)) {
      (void)reader_.view(each.page, each.range.size);
      DiskChecker(snapshot_).check(each.page, each.range.size);
    }
  }
  return placed;
}

std::vector<bool> Stitcher::stitch(std::string_view name, Patchwork& memory, Run pages,
                                   std::uint64_t shortest_run) {
  std::vector<bool> is_done;
  // Zeros, and tables that snapshots share, leave short runs that even compaction cannot join.
  const auto is_fixed_seam = [&](std::size_t at) {
    return at == pages.size() || pages[at].starts_table || pages[at].page.is_zero() ||
           pages[at - 1].page.is_zero();
  };
  while (is_done.size() < pages.size()) {
    const std::size_t first = is_done.size();
    const Run run = first_run(pages.subspan(first));
    const auto base = raw_base(run);
    const bool is_worth_mapping =
        base &&
        (base->size >= shortest_run || (is_fixed_seam(first) && is_fixed_seam(first + run.size())));
    const bool shows_base =
        run[0].page.is_patched_zero() ||
        (is_worth_mapping && memory.try_show(run[0].range.offset, *files_.open(base->segment),
                                             base->offset, base->size));
    if (shows_base) {
      patch(name, memory.bytes(), run);
    }
    for (const auto& [range, page, starts_table] : run) {
      is_done.push_back(page.is_zero() || (shows_base && page.is_raw()));
      if (!shows_base && !page.is_zero()) {
        spend(name, range.size);
        fills_.push_back({name, page, memory.bytes().subspan(range.offset, range.size), false});
      }
    }
  }
  return is_done;
}

void Stitcher::patch(std::string_view name, std::span<std::byte> memory, Run pages) {
  for (const auto& [range, page, starts_table] : pages) {
    if (!page.patches().empty()) {
      fills_.push_back({name, page, memory.subspan(range.offset, range.size), true});
    }
  }
}

void Stitcher::copy(const TensorRecord& holder, std::span<std::byte> memory) {
  spend(holder.info.name, memory.size());
  whole_reads_.add(holder, {}, Tensor::view(holder.info.dtype, holder.info.shape, memory));
}

void Stitcher::finish(const Progress& progress) {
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

void Stitcher::fill(std::span<const Fill> fills, PageReader& reader) {
  std::vector<Layer> layers;
  for (const Fill& each : fills) {
    const auto wanted = each.shows_base ? each.page.patches() : std::span(each.page.layers);
    layers.insert(layers.end(), wanted.begin(), wanted.end());
  }
  reader.read_ahead(layers);
  for (const Fill& each : fills) {
    std::uint64_t patched = 0;
    with_context([&] { return snapshot_.describe(each.name); },
                 [&] {
                   if (each.shows_base) {
                     patched = reader.apply(each.page.patches(), each.memory);
                   } else {
                     reader.read(each.page, each.memory);
                   }
                 });
    spend(each.name, patched);
  }
}

void Stitcher::spend(std::string_view name, std::uint64_t bytes) {
  if ((spent_ += bytes) > limit_) {
    fail(ErrorCode::InvalidArgument,
         "mapping {} passes the private_memory_limit of {} bytes, because patched, packed and "
         "scattered pages have to be copied; compact the store with this snapshot as a head or "
         "tag, save with the raw encoding, or raise the limit",
         snapshot_.describe(name), limit_);
  }
}

}  // namespace ckptdb::engine
