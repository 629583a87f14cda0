#include "read/read_plan.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"
#include "core/shape.hpp"
#include "core/workers.hpp"
#include "io/region.hpp"

namespace ckptdb::engine {
namespace {

/// Past this, what is read will not stay in the processor's caches anyway.
constexpr std::uint64_t kLargeRead = 8 * kMiB;

Memory writable_memory(const Tensor& into, DType dtype, const Shape& shape) {
  if (into.dtype != dtype || into.shape != shape) {
    fail(ErrorCode::InvalidArgument, "it gives {}, but the destination is {}",
         describe_type(dtype, shape), describe_type(into.dtype, into.shape));
  }
  const auto* given = std::get_if<Memory>(&into.data);
  if (given == nullptr || !given->writable) {
    fail(ErrorCode::InvalidArgument, "the destination is read-only");
  }
  Memory memory = *given;
  memory.strides = strides_of(into, memory);
  for (std::size_t dim = 0; dim < shape.size() && item_count(shape) > 0; ++dim) {
    if (shape[dim] > 1 && memory.strides[dim] == 0) {
      fail(ErrorCode::InvalidArgument, "the destination is broadcast, so its items overlap");
    }
  }
  if (memory.untouched && memory.strides == row_major_strides(dtype, shape)) {
    prefer_huge_pages({const_cast<std::byte*>(memory.data), byte_size(dtype, shape)});
  }
  return memory;
}

}  // namespace

void ReadPlan::add(const TensorRecord& holder, const Slice& slice, const Tensor& into) {
  with_context([&] { return snapshot_.describe(holder.info.name); },
               [&] {
                 const Slice complete = complete_slice(slice, holder.info.shape);
                 add_parts(holder, complete,
                           writable_memory(into, holder.info.dtype, shape_of(complete)));
               });
}

void ReadPlan::add_check(const TensorRecord& holder) {
  const Shape& shape = holder.info.shape;
  add_parts(holder, complete_slice({}, shape), {.strides = Strides(shape.size())});
}

void ReadPlan::add_parts(const TensorRecord& holder, const Slice& slice, const Memory& memory) {
  const DType dtype = holder.info.dtype;
  for (const Box& box : holder.boxes) {
    auto part = BoxSlice::intersect(dtype, box, slice);
    if (!part) {
      continue;
    }
    for (std::uint64_t item = 0; item < part->item_count();) {
      const std::uint64_t table = part->offset_of(item) / box.paging.table_size();
      const ByteRange range = box.paging.table_range(table);
      const std::uint64_t next = part->items_before(range.end());
      jobs_.push_back({parts_.size(), table});
      // Pages are read whole, so the cost follows the span of the items and not their number.
      job_bytes_.push_back(part->offset_of(next - 1) - part->offset_of(item) + item_size(dtype));
      item = next;
    }
    // Memory::writable is the caller's word that the items are not really const.
    auto* destination = const_cast<std::byte*>(memory.data);
    for (std::size_t dim = 0; dim < slice.size() && destination != nullptr; ++dim) {
      destination += static_cast<std::int64_t>(part->position()[dim]) * memory.strides[dim];
    }
    StridedCopy copy(dtype, part->shape(), part->strides(), memory.strides, memory.big_endian);
    parts_.push_back({&holder, &box, std::move(*part), std::move(copy), destination});
  }
}

void ReadPlan::run(const Progress& progress) const {
  const bool is_large = std::reduce(job_bytes_.begin(), job_bytes_.end()) > kLargeRead;
  SegmentFiles files(snapshot_.store().layout, is_large ? SegmentFiles::Pattern::Sequential
                                                        : SegmentFiles::Pattern::Scattered);
  Workers workers(snapshot_.store().options.threads, progress, kFewestReaders);
  workers.run(job_bytes_, [&](Batch batch) {
    PageReader reader(files);
    for (std::size_t at = batch.first; at < batch.last; ++at) {
      with_context([&] { return snapshot_.describe(parts_[jobs_[at].part].tensor->info.name); },
                   [&] { read(jobs_[at], reader, is_large); });
      workers.finished(job_bytes_[at]);
    }
  });
}

void ReadPlan::read(const Job& job, PageReader& reader, bool is_large) const {
  const Part& part = parts_[job.part];
  const std::uint64_t item = item_size(part.tensor->info.dtype);
  const std::vector<Page> pages = reader.pages_of(*part.box, job.table);
  const auto range_of = [&](const Page* page) {
    return part.box->paging.page_range(job.table, static_cast<std::uint64_t>(page - pages.data()));
  };
  std::vector<const Page*> wanted;
  for (const Page& page : pages) {
    const ByteRange range = range_of(&page);
    if (part.slice.items_before(range.offset) < part.slice.items_before(range.end())) {
      wanted.push_back(&page);
    }
  }
  reader.read_ahead(wanted);

  for (const Page* page : wanted) {
    const ByteRange range = range_of(page);
    const std::uint64_t first = part.slice.items_before(range.offset);
    const std::uint64_t count = part.slice.items_before(range.end()) - first;
    if (part.destination == nullptr) {
      (void)reader.view(*page, range.size);
    } else if (!part.copy.is_plain() || count * item != range.size) {
      const auto origin = static_cast<std::int64_t>(part.slice.offset_of(0) - range.offset);
      part.copy.run(first, count, reader.view(*page, range.size).data(), origin, part.destination,
                    0);
    } else if (is_large) {
      reader.stream(*page, {part.destination + first * item, range.size});
    } else {
      reader.read(*page, {part.destination + first * item, range.size});
    }
  }
}

}  // namespace ckptdb::engine
