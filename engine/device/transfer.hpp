#pragma once

// Hashing, reading and writing tensors on a GPU. A DeviceTransfer gathers requests in one buffer of
// the ring, and runs them together when the buffer is full. So many small tensors take one round
// trip, and a tensor of any size takes no more memory than that buffer.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "ckptdb/internal/device.hpp"
#include "ckptdb/tensor.hpp"
#include "codec/changes.hpp"
#include "codec/hash.hpp"
#include "codec/sample.hpp"
#include "core/word_size.hpp"
#include "device/device.hpp"

namespace ckptdb::engine {

/// What a save has to know of a page before it can decide whether it needs the bytes.
struct PageDigest {
  Hash hash;
  Sample sample{};

  /// As the host works it out.
  [[nodiscard]] static PageDigest of(ByteView page, DType dtype) {
    return {hash_of(page), sample_of(page, word_size(dtype))};
  }

  bool operator==(const PageDigest&) const = default;
};

/// Null unless the tensor lies on a GPU.
[[nodiscard]] DeviceAccess* device_of(const Tensor& tensor);

/// A tensor on a GPU, in the form that the kernel takes. Its DeviceAccess must outlive it.
class DeviceTensor {
 public:
  /// `strides` has a number for each dimension.
  DeviceTensor(DeviceAccess& access, const std::byte* first_item, DType dtype, const Shape& shape,
               const Strides& strides);
  explicit DeviceTensor(const Tensor& tensor);

 private:
  friend class DeviceTransfer;

  DeviceAccess* access_;
  kernel::Layout layout_{};
  std::vector<kernel::Dimension> dimensions_;
  kernel::u16 word_size_;
};

/// For one thread, which may have only one unfinished DeviceTransfer. Offsets count a tensor's
/// row-major bytes. A request may take effect at any time until finish(), in no fixed order, and
/// its results must stay valid until then. Those that are unfinished at destruction are dropped.
/// Every call throws as the Driver does.
class DeviceTransfer {
 public:
  /// Of one page.
  void hash(const DeviceTensor& tensor, std::uint64_t offset, std::uint64_t size,
            PageDigest& result);
  void download(const DeviceTensor& tensor, std::uint64_t offset, std::span<std::byte> result);
  void upload(const DeviceTensor& tensor, std::uint64_t offset, ByteView bytes);
  /// Adds the differences to the words whose positions count from `offset`.
  void add(const DeviceTensor& tensor, std::uint64_t offset, const Changes& changes);

  void finish();

 private:
  /// What is copied out of the buffer once the device has filled it.
  struct Result {
    ByteView from;
    std::byte* to;
  };

  /// Room for `size` bytes in the buffer, and for the tensor's dimensions and a task.
  [[nodiscard]] std::span<std::byte> reserve(const DeviceTensor& tensor, std::uint64_t size);
  [[nodiscard]] std::span<std::byte> take(std::uint64_t size);
  void add_task(const DeviceTensor& tensor, kernel::Task task, ByteView buffer);
  void add_copy(const DeviceTensor& tensor, std::uint64_t offset, ByteView buffer,
                kernel::Operation direction);

  /// The batch that is being gathered, which is all for one DeviceAccess.
  struct Batch {
    DeviceAccess* access = nullptr;
    PinnedRing::Loan buffer{};
    std::uint64_t used = 0;  ///< From the start of the buffer. The tasks grow down from its end.
    std::uint64_t task_count = 0;
    std::vector<DeviceCopy> copies{};
    std::vector<Result> results{};
    std::uint64_t bytes_from_device = 0;

    [[nodiscard]] std::span<kernel::Task> tasks() const;
  };

  Batch batch_;
};

}  // namespace ckptdb::engine
