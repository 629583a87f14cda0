#include "read/mapped_tensor.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/workers.hpp"
#include "io/map_slots.hpp"
#include "io/region.hpp"
#include "read/page_runs.hpp"
#include "read/read_plan.hpp"

namespace ckptdb::engine {
namespace {

/// Below this, a copy costs less than a mapping of its own.
constexpr std::uint64_t kShortestOwnMapping = 64 * kKiB;
/// Memory that is stitched from shorter runs is several times slower to touch.
constexpr std::uint64_t kShortestStitchedRun = kMiB;
constexpr std::size_t kAlignment = 64;

struct Area {
  MapSlots slots;
  Region region;
};

/// Null if the process has no mapping to spare.
std::shared_ptr<Area> new_area() {
  auto area = std::make_shared<Area>();
  return area->slots.try_add(1) ? area : nullptr;
}

/// Lays out tensors one by one, and then maps and copies for all of them together.
class Mapper {
 public:
  explicit Mapper(const PinnedSnapshot& snapshot)
      : snapshot_(snapshot),
        files_(snapshot.store().layout, SegmentFiles::Pattern::Scattered),
        reader_(files_),
        plan_(snapshot) {}

  void add(MappedTensor& tensor, const TensorRecord& holder, bool verify) {
    if (verify) {
      plan_.add_check(holder);
    }
    if (holder.boxes.size() != 1) {
      copy(tensor, holder);
      return;
    }
    about(tensor, [&] {
      const std::vector<PlacedPage> pages = place_pages(reader_, holder.boxes[0]);
      const Run run = first_run(pages);
      const auto extent = raw_extent(run);
      if (extent && run.size() == pages.size() && extent->offset % kAlignment == 0) {
        contiguous_.push_back({*extent, &tensor, &holder});
      } else if (!try_stitch(tensor, pages)) {
        copy(tensor, holder);
      }
    });
  }

  void finish(const Progress& progress) {
    map_contiguous();
    std::vector<std::uint64_t> job_bytes;
    for (const PageCopy& each : page_copies_) {
      job_bytes.push_back(each.to.size());
    }
    Workers workers(snapshot_.store().options.threads, progress);
    workers.run(job_bytes, [&](Batch batch) {
      PageReader reader(files_);
      for (std::size_t at = batch.first; at < batch.last; ++at) {
        const PageCopy& each = page_copies_[at];
        about(*each.tensor, [&] { reader.read(each.page, each.to); });
        workers.finished(each.to.size());
      }
    });
    plan_.run(progress);
  }

 private:
  struct Contiguous {
    Extent extent;
    MappedTensor* tensor;
    const TensorRecord* holder;
  };

  struct PageCopy {
    const MappedTensor* tensor;
    Page page;
    std::span<std::byte> to;
  };

  template <typename Work>
  void about(const MappedTensor& tensor, const Work& work) const {
    with_context([&] { return snapshot_.describe(tensor.info->name); }, work);
  }

  void copy(MappedTensor& tensor, const TensorRecord& holder) {
    const std::uint64_t size = byte_size(holder.info.dtype, holder.info.shape);
    tensor.memory = {::operator new (size, std::align_val_t{kAlignment}), [](void* memory) {
                       ::operator delete (memory, std::align_val_t{kAlignment});
                     }};
    tensor.bytes = {static_cast<std::byte*>(tensor.memory.get()), size};
    plan_.add(holder, {}, Tensor::view(holder.info.dtype, holder.info.shape, tensor.bytes));
  }

  /// One mapping of a segment serves all the tensors that lie whole in it. Equal tensors share
  /// their bytes on disk but must not in memory, so each but the first is dealt with alone.
  void map_contiguous() {
    std::ranges::sort(contiguous_, {}, &Contiguous::extent);
    std::vector<Contiguous> together;
    for (const Contiguous& next : contiguous_) {
      if (!together.empty() && together.back().extent.segment != next.extent.segment) {
        map_together(std::exchange(together, {}));
      }
      if (together.empty() || together.back().extent.end() <= next.extent.offset) {
        together.push_back(next);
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
    const auto area = new_area();
    if (area) {
      about(*tensors.back().tensor, [&] {
        area->region = Region(*files_.open(first.segment), first.offset,
                              tensors.back().extent.end() - first.offset);
      });
    }
    for (const auto& [extent, tensor, holder] : tensors) {
      if (area) {
        tensor->memory = area;
        tensor->bytes = area->region.bytes().subspan(extent.offset - first.offset, extent.size);
      } else {
        copy(*tensor, *holder);
      }
    }
  }

  bool try_stitch(MappedTensor& tensor, Run pages) {
    const std::uint64_t size = pages.back().range.end();
    const auto area = size >= kShortestOwnMapping ? new_area() : nullptr;
    if (!area) {
      return false;
    }
    area->region = Region(size);
    tensor.memory = area;
    tensor.bytes = area->region.bytes();
    while (!pages.empty()) {
      const Run run = first_run(pages);
      pages = pages.subspan(run.size());
      if (try_overlay(*area, run, pages.empty())) {
        continue;
      }
      for (const auto& [range, page] : run) {
        if (!page.is_zero()) {
          page_copies_.push_back({&tensor, page, tensor.bytes.subspan(range.offset, range.size)});
        }
      }
    }
    return true;
  }

  bool try_overlay(Area& area, Run run, bool ends_tensor) {
    const auto extent = raw_extent(run);
    const std::uint64_t position = run.front().range.offset;
    const std::uint64_t unit = system_page_size();
    // A run in the middle splits the region around it, which takes a second slot.
    if (!extent || extent->size < kShortestStitchedRun || position % unit != 0 ||
        extent->offset % unit != 0 || (!ends_tensor && extent->size % unit != 0) ||
        !area.slots.try_add(2)) {
      return false;
    }
    area.region.overlay(position, *files_.open(extent->segment), extent->offset, extent->size);
    return true;
  }

  const PinnedSnapshot& snapshot_;
  SegmentFiles files_;
  PageReader reader_;
  ReadPlan plan_;
  std::vector<Contiguous> contiguous_;
  std::vector<PageCopy> page_copies_;
};

}  // namespace

std::vector<std::shared_ptr<MappedTensor>> map_tensors(
    const std::shared_ptr<const PinnedSnapshot>& snapshot, std::span<const std::string> names,
    const MapOptions& options) {
  Mapper mapper(*snapshot);
  std::vector<std::shared_ptr<MappedTensor>> tensors;
  for (const std::string& name : names) {
    const TensorRecord& record = snapshot->tensor(name);
    tensors.push_back(std::make_shared<MappedTensor>(MappedTensor{snapshot, &record.info}));
    mapper.add(*tensors.back(), snapshot->manifest().tensors().holder_of(record), options.verify);
  }
  mapper.finish(options.progress);
  return tensors;
}

}  // namespace ckptdb::engine
