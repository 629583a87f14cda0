#include "read/mapped_tensor.hpp"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <new>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/workers.hpp"
#include "read/read_plan.hpp"

namespace ckptdb::engine {
namespace {

/// Below this, a copy costs less than a mapping and its faults.
constexpr std::uint64_t kShortestWholeMapping = 16 * kKiB;
/// Memory that is stitched from shorter runs is several times slower to touch.
constexpr std::uint64_t kShortestStitchedRun = kMiB;
constexpr std::align_val_t kAlignment{64};

std::atomic<std::uint64_t> slots_in_use = 0;

std::uint64_t slot_budget() {
  static const std::uint64_t budget = [] {
    std::uint64_t allowed = 65530;
    std::ifstream("/proc/sys/vm/max_map_count") >> allowed;
    return allowed / 2;
  }();
  return budget;
}

struct PlacedPage {
  ByteRange range;
  Page page;
};

/// Pages that follow one another in a box and, if they are raw, in a segment too.
using Run = std::span<const PlacedPage>;

std::uint64_t size_of(Run run) { return run.back().range.end() - run.front().range.offset; }

bool is_mappable(const PlacedPage& placed) {
  return placed.page.is_raw() && placed.page.layers[0].extent.size == placed.range.size;
}

const Extent& start_of(Run run) { return run.front().page.layers[0].extent; }

Run first_run(Run pages) {
  const auto last = std::ranges::adjacent_find(pages, [](const auto& page, const auto& next) {
    if (!is_mappable(page) || !is_mappable(next)) {
      return true;
    }
    const Extent& here = page.page.layers[0].extent;
    const Extent& there = next.page.layers[0].extent;
    return here.segment != there.segment || here.offset + here.size != there.offset;
  });
  return last == pages.end() ? pages : Run(pages.begin(), last + 1);
}

}  // namespace

MapSlots::~MapSlots() { slots_in_use -= count_; }

bool MapSlots::try_add(std::uint64_t count) {
  if (slots_in_use.fetch_add(count) + count > slot_budget()) {
    slots_in_use -= count;
    return false;
  }
  count_ += count;
  return true;
}

void MappedTensor::Free::operator()(std::byte* memory) const noexcept {
  ::operator delete(memory, kAlignment);
}

/// Lays out tensors one by one, and then makes all their copies together.
class MappedTensor::Mapper {
 public:
  explicit Mapper(const PinnedSnapshot& snapshot)
      : snapshot_(snapshot),
        files_(snapshot.store().layout, SegmentFiles::Pattern::Scattered),
        reader_(files_),
        plan_(snapshot) {}

  void lay_out(MappedTensor& tensor, const TensorRecord& holder, bool verify) {
    const std::uint64_t size = byte_size(holder.info.dtype, holder.info.shape);
    const bool is_mapped = size >= kShortestWholeMapping && holder.boxes.size() == 1 &&
                           with_context([&] { return snapshot_.describe(holder.info.name); },
                                        [&] { return try_map(tensor, holder); });
    if (!is_mapped) {
      tensor.copy_.reset(static_cast<std::byte*>(::operator new(size, kAlignment)));
      tensor.bytes_ = {tensor.copy_.get(), size};
      plan_.add(holder, {}, Tensor::view(holder.info.dtype, holder.info.shape, tensor.bytes_));
    } else if (verify) {
      plan_.add_check(holder);
    }
  }

  void fill(const Progress& progress) {
    std::vector<std::uint64_t> job_bytes;
    for (const PageCopy& copy : copies_) {
      job_bytes.push_back(copy.to.size());
    }
    Workers workers(snapshot_.store().options.threads, progress);
    workers.run(job_bytes, [&](Batch batch) {
      PageReader reader(files_);
      for (const PageCopy& copy :
           std::span(copies_).subspan(batch.first, batch.last - batch.first)) {
        with_context([&] { return snapshot_.describe(copy.tensor->name); },
                     [&] { reader.read(copy.page, copy.to); });
        workers.finished(copy.to.size());
      }
    });
    plan_.run(progress);
  }

 private:
  struct PageCopy {
    const TensorInfo* tensor;
    Page page;
    std::span<std::byte> to;
  };

  bool try_map(MappedTensor& tensor, const TensorRecord& holder) {
    if (!tensor.slots_.try_add(1)) {
      return false;
    }
    const Box& box = holder.boxes[0];
    const std::vector<PlacedPage> pages = pages_of(box);
    if (is_mappable(pages[0]) && first_run(pages).size() == pages.size()) {
      const Extent& start = start_of(pages);
      tensor.region_ = Region(*files_.open(start.segment), start.offset, box.paging.bytes);
    } else {
      tensor.region_ = Region(box.paging.bytes);
      for (Run rest = pages; !rest.empty();) {
        const Run run = first_run(rest);
        stitch(tensor, run, run.size() == rest.size());
        rest = rest.subspan(run.size());
      }
    }
    tensor.bytes_ = tensor.region_.bytes();
    return true;
  }

  void stitch(MappedTensor& tensor, Run run, bool ends_tensor) {
    const std::uint64_t position = run.front().range.offset;
    const std::uint64_t unit = system_page_size();
    // A run in the middle splits the region around it, which takes a second slot.
    if (is_mappable(run.front()) && size_of(run) >= kShortestStitchedRun && position % unit == 0 &&
        start_of(run).offset % unit == 0 && (ends_tensor || size_of(run) % unit == 0) &&
        tensor.slots_.try_add(2)) {
      tensor.region_.overlay(position, *files_.open(start_of(run).segment), start_of(run).offset,
                             size_of(run));
      return;
    }
    for (const auto& [range, page] : run) {
      if (!page.is_zero()) {
        copies_.push_back(
            {&tensor.info_, page, tensor.region_.bytes().subspan(range.offset, range.size)});
      }
    }
  }

  std::vector<PlacedPage> pages_of(const Box& box) {
    std::vector<PlacedPage> placed;
    for (std::uint64_t table = 0; table < box.tables.size(); ++table) {
      std::uint64_t number = 0;
      for (Page& page : reader_.pages_of(box, table)) {
        placed.push_back({box.paging.page_range(table, number++), std::move(page)});
      }
    }
    return placed;
  }

  const PinnedSnapshot& snapshot_;
  SegmentFiles files_;
  PageReader reader_;
  ReadPlan plan_;
  std::vector<PageCopy> copies_;
};

std::vector<std::shared_ptr<MappedTensor>> MappedTensor::map(
    const std::shared_ptr<const PinnedSnapshot>& snapshot, std::span<const std::string> names,
    const MapOptions& options) {
  Mapper mapper(*snapshot);
  std::vector<std::shared_ptr<MappedTensor>> tensors;
  for (const std::string& name : names) {
    tensors.push_back(std::make_shared<MappedTensor>(snapshot, snapshot->tensor(name).info));
    mapper.lay_out(*tensors.back(), snapshot->holder_of(name), options.verify);
  }
  mapper.fill(options.progress);
  return tensors;
}

}  // namespace ckptdb::engine
