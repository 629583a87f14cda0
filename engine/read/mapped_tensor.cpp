#include "read/mapped_tensor.hpp"

#include <algorithm>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "io/map_slots.hpp"
#include "io/region.hpp"
#include "read/stitcher.hpp"

namespace ckptdb::engine {
namespace {

/// Below this, a copy costs less than a mapping of its own.
constexpr std::uint64_t kShortestOwnMapping = 64 * kKiB;
/// Memory that is stitched from shorter runs is several times slower to touch.
constexpr std::uint64_t kShortestStitchedRun = kMiB;

/// Lays out tensors one by one, and then maps and copies for all of them together.
class Mapper {
 public:
  explicit Mapper(const PinnedSnapshot& snapshot) : snapshot_(snapshot), stitcher_(snapshot) {}

  void add(MappedTensor& tensor, const TensorRecord& holder, bool verify) {
    if (verify) {
      stitcher_.check(holder);
    }
    if (holder.boxes.size() != 1) {
      copy(tensor, holder);
      return;
    }
    std::vector<PlacedPage> pages;
    about(tensor, [&] { pages = stitcher_.pages_of(holder.boxes[0]); });
    const Run run = first_run(pages);
    const auto base = raw_base(run);
    if (base && run.size() == pages.size() && base->offset % kVectorAlignment == 0) {
      std::erase_if(pages, [](const PlacedPage& each) { return each.page.is_raw(); });
      contiguous_.push_back({*base, &tensor, &holder, {pages.begin(), pages.end()}});
    } else if (!try_stitch(tensor, pages)) {
      copy(tensor, holder);
    }
  }

  void finish(const Progress& progress) {
    map_contiguous();
    stitcher_.finish(progress);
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
    stitcher_.copy(holder, tensor.bytes);
  }

  /// One mapping of a segment serves all the tensors that lie whole in it. Tensors that share
  /// their bytes on disk must not in memory, so each but the first is dealt with alone.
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
    const bool has_slot = mapping->slots.try_hold(1);
    if (has_slot) {
      about(*tensors.back().tensor, [&] {
        mapping->region = Region(*stitcher_.files().open(first.segment), first.offset,
                                 tensors.back().extent.end() - first.offset);
      });
    }
    for (const auto& [extent, tensor, holder, patched] : tensors) {
      if (has_slot) {
        tensor->memory = mapping;
        tensor->bytes = mapping->region.bytes().subspan(extent.offset - first.offset, extent.size);
        stitcher_.patch(tensor->info->name, tensor->bytes, patched);
      } else {
        copy(*tensor, *holder);
      }
    }
  }

  bool try_stitch(MappedTensor& tensor, Run pages) {
    const std::uint64_t size = pages.back().range.end();
    const auto memory = size >= kShortestOwnMapping ? Patchwork::try_reserve(size) : nullptr;
    if (memory) {
      tensor.memory = memory;
      tensor.bytes = memory->bytes();
      stitcher_.stitch(tensor.info->name, *memory, pages, kShortestStitchedRun);
    }
    return memory != nullptr;
  }

  const PinnedSnapshot& snapshot_;
  Stitcher stitcher_;
  std::vector<Contiguous> contiguous_;
};

}  // namespace

std::vector<std::shared_ptr<MappedTensor>> map_tensors(
    const std::shared_ptr<const PinnedSnapshot>& snapshot, std::span<const std::string> names,
    const MapOptions& options) {
  Mapper mapper(*snapshot);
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
