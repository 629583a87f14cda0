#include "device/transfer.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "ckptdb/limits.hpp"
#include "codec/stream_copy.hpp"
#include "core/fail.hpp"
#include "core/shape.hpp"
#include "core/word_size.hpp"

namespace ckptdb::engine {
namespace {

using kernel::Operation;

static_assert(limits::kRank <= kernel::kMostDimensions);
static_assert(sizeof(PageDigest) == sizeof(kernel::PageDigest) &&
              offsetof(PageDigest, sample) == offsetof(kernel::PageDigest, sample));

/// A task is one block of threads, so a long run is spread over several.
constexpr std::uint64_t kMostTaskBytes = 256 * kKiB;
constexpr std::uint64_t kMostTaskWords = kMostTaskBytes / 16;
/// Shorter runs share one launch of the kernel, which is quicker than a call for each.
constexpr std::uint64_t kFewestCopiedBytes = 64 * kKiB;

Driver::Address address_of(const std::byte* pointer) {
  return reinterpret_cast<Driver::Address>(pointer);
}

}  // namespace

DeviceAccess* device_of(const Tensor& tensor) {
  const auto* memory = std::get_if<Memory>(&tensor.data);
  return memory != nullptr ? memory->device.get() : nullptr;
}

DeviceTensor::DeviceTensor(DeviceAccess& access, const std::byte* first_item, DType dtype,
                           const Shape& shape, const Strides& strides)
    : access_(&access), word_size_(static_cast<kernel::u16>(word_size(dtype))) {
  // The bytes of an item count as the innermost dimension, and others join it while they can.
  dimensions_.push_back({item_size(dtype), 1});
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    kernel::Dimension& inner = dimensions_.back();
    if (shape[dim] == 1 || strides[dim] == static_cast<std::int64_t>(inner.length) * inner.stride) {
      inner.length *= shape[dim];
    } else {
      dimensions_.push_back({shape[dim], strides[dim]});
    }
  }
  layout_.address = address_of(first_item);
  layout_.row_size = dimensions_.front().length;
  dimensions_.erase(dimensions_.begin());
  layout_.rank = static_cast<kernel::u32>(dimensions_.size());
  kernel::u64 aligned = layout_.address | 16U;
  for (const kernel::Dimension& dimension : dimensions_) {
    aligned |= layout_.row_size | static_cast<kernel::u64>(dimension.stride);
  }
  layout_.unit = 1U << std::countr_zero(aligned);
}

DeviceTensor::DeviceTensor(const Tensor& tensor)
    : DeviceTensor(*device_of(tensor), std::get<Memory>(tensor.data).data, tensor.dtype,
                   tensor.shape, strides_of(tensor, std::get<Memory>(tensor.data))) {}

void DeviceTransfer::hash(const DeviceTensor& tensor, std::uint64_t offset, std::uint64_t size,
                          PageDigest& result) {
  if (size == 0 || size > kernel::kMostHashedBytes) {
    fail(ErrorCode::InvalidArgument, "the kernel cannot hash a page of {} bytes", size);
  }
  const auto buffer = reserve(tensor, sizeof result);
  add_task(tensor,
           {{}, offset, 0, static_cast<kernel::u32>(size), Operation::Hash, tensor.word_size_},
           buffer);
  batch_.results.push_back({buffer, reinterpret_cast<std::byte*>(&result)});
}

void DeviceTransfer::download(const DeviceTensor& tensor, std::uint64_t offset,
                              std::span<std::byte> result) {
  for (std::uint64_t at = 0; at < result.size(); at += kMostTaskBytes) {
    const auto buffer = reserve(tensor, std::min(kMostTaskBytes, result.size() - at));
    add_copy(tensor, offset + at, buffer, Operation::Gather);
    batch_.results.push_back({buffer, &result[at]});
    batch_.bytes_from_device += buffer.size();
  }
}

void DeviceTransfer::upload(const DeviceTensor& tensor, std::uint64_t offset, ByteView bytes) {
  for (std::uint64_t at = 0; at < bytes.size(); at += kMostTaskBytes) {
    const auto buffer = reserve(tensor, std::min(kMostTaskBytes, bytes.size() - at));
    stream_copy(bytes.subspan(at, buffer.size()), buffer.data());
    add_copy(tensor, offset + at, buffer, Operation::Scatter);
  }
}

void DeviceTransfer::add(const DeviceTensor& tensor, std::uint64_t offset, const Changes& changes) {
  const std::uint64_t word_size = changes.word_size;
  for (std::uint64_t first = 0; first < changes.positions.size(); first += kMostTaskWords) {
    const std::uint64_t count = std::min(kMostTaskWords, changes.positions.size() - first);
    const ByteView positions = std::as_bytes(changes.positions.subspan(first, count));
    const std::uint64_t start = kernel::start_of_positions(count, word_size);
    const auto buffer = reserve(tensor, start + positions.size());
    with_word_type(word_size, 0, [&]<typename Word>(Word /*zero*/) {
      for (std::uint64_t at = 0; at < count; ++at) {
        store_word(buffer.data(), at, static_cast<Word>(changes.differences[first + at]));
      }
    });
    std::ranges::copy(positions, &buffer[start]);
    add_task(tensor,
             {{},
              offset,
              0,
              static_cast<kernel::u32>(count),
              Operation::Add,
              static_cast<kernel::u16>(word_size)},
             buffer);
  }
}

void DeviceTransfer::finish() {
  const Batch batch = std::exchange(batch_, {});
  if (batch.access == nullptr) {
    return;
  }
  batch.access->device().run(batch.copies, batch.tasks());
  batch.access->count_from_device(batch.bytes_from_device);
  for (const auto& [from, to] : batch.results) {
    stream_copy(from, to);
  }
}

std::span<std::byte> DeviceTransfer::reserve(const DeviceTensor& tensor, std::uint64_t size) {
  const std::uint64_t needed = size + std::span(tensor.dimensions_).size_bytes() + 2 * kCacheLine +
                               (batch_.task_count + 1) * sizeof(kernel::Task);
  if (batch_.access != tensor.access_ || batch_.used + needed > PinnedRing::kBufferSize) {
    finish();
    // The host waits, and not the device's stream, where it would hold up other callers' work.
    tensor.access_->wait_for_caller();
    batch_ = {tensor.access_, tensor.access_->device().ring().borrow()};
  }
  return take(size);
}

std::span<std::byte> DeviceTransfer::take(std::uint64_t size) {
  const std::uint64_t start = std::exchange(batch_.used, round_up(batch_.used + size, kCacheLine));
  return {batch_.buffer.get() + start, size};
}

void DeviceTransfer::add_task(const DeviceTensor& tensor, kernel::Task task, ByteView buffer) {
  const ByteView dimensions = std::as_bytes(std::span(tensor.dimensions_));
  const auto room = take(dimensions.size());
  std::ranges::copy(dimensions, room.begin());
  task.tensor = tensor.layout_;
  task.tensor.dimensions = address_of(room.data());
  task.buffer = address_of(buffer.data());
  ++batch_.task_count;
  batch_.tasks().front() = task;
}

void DeviceTransfer::add_copy(const DeviceTensor& tensor, std::uint64_t offset, ByteView buffer,
                              Operation direction) {
  if (tensor.layout_.rank > 0 || buffer.size() < kFewestCopiedBytes) {
    add_task(tensor, {{}, offset, 0, static_cast<kernel::u32>(buffer.size()), direction, 1},
             buffer);
    return;
  }
  DeviceCopy copy{address_of(buffer.data()), tensor.layout_.address + offset, buffer.size()};
  if (direction == Operation::Scatter) {
    std::swap(copy.to, copy.from);
  }
  // A tensor's first bytes join no copy, which the driver refuses if it spans two allocations.
  DeviceCopy* last = batch_.copies.empty() || offset == 0 ? nullptr : &batch_.copies.back();
  if (last != nullptr && last->to + last->size == copy.to && last->from + last->size == copy.from) {
    last->size += copy.size;
  } else {
    batch_.copies.push_back(copy);
  }
}

std::span<kernel::Task> DeviceTransfer::Batch::tasks() const {
  auto* end = reinterpret_cast<kernel::Task*>(buffer.get() + PinnedRing::kBufferSize);
  return {end - task_count, task_count};
}

}  // namespace ckptdb::engine
