#pragma once

// One GPU, as the rest of the engine sees it: it runs a batch of copies and of the kernel's tasks
// on a stream of its own, and returns when they are done. So no work outlives the call that began
// it, and several threads keep the device busy by each having a batch under way.

#include <cstdint>
#include <memory>
#include <span>

#include "codec/bytes.hpp"
#include "device/driver.hpp"
#include "device/kernel/task.hpp"
#include "device/pinned_ring.hpp"

namespace ckptdb::engine {

/// A device's primary context, which is the one that frameworks use.
class DeviceContext {
 public:
  /// While a Current lives, this thread's calls of the driver go to the context.
  class Current {
   public:
    explicit Current(const DeviceContext& context);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const Driver& driver_;
    int capture_mode_ = Driver::kCaptureRelaxed;
  };

  DeviceContext(std::shared_ptr<const Driver> driver, int ordinal);
  DeviceContext(const DeviceContext&) = delete;
  DeviceContext& operator=(const DeviceContext&) = delete;
  ~DeviceContext();

  [[nodiscard]] const Driver& driver() const { return *driver_; }
  /// The compute capability, such as 90 for 9.0.
  [[nodiscard]] int capability() const;

 private:
  std::shared_ptr<const Driver> driver_;
  int device_ = 0;
  Driver::Handle handle_ = nullptr;
};

/// A point in a stream. The context must outlive it.
class DeviceEvent {
 public:
  explicit DeviceEvent(const DeviceContext& context);

  void record(Driver::Handle stream);
  /// Sleeps until the work before the last record() is done.
  void wait() const;

 private:
  const DeviceContext& context_;
  Driver::Owned handle_;
};

/// Between the device's memory and a pinned buffer, in either direction.
struct DeviceCopy {
  Driver::Address to;
  Driver::Address from;
  std::uint64_t size;
};

/// Safe for many threads. Every call throws as the Driver does.
class Device {
 public:
  /// `kernel` is from compile_kernel().
  Device(std::shared_ptr<const DeviceContext> context, std::shared_ptr<PinnedRing> ring,
         ByteView kernel);

  [[nodiscard]] const DeviceContext& context() const { return *context_; }
  [[nodiscard]] PinnedRing& ring() const { return *ring_; }

  /// The copies and tasks run in no fixed order, and `tasks` lies in a pinned buffer. None of them
  /// is still running when this returns or throws.
  void run(std::span<const DeviceCopy> copies, std::span<const kernel::Task> tasks) const;

 private:
  void enqueue(std::span<const DeviceCopy> copies, std::span<const kernel::Task> tasks) const;

  std::shared_ptr<const DeviceContext> context_;
  std::shared_ptr<PinnedRing> ring_;
  Driver::Owned module_;
  Driver::Handle function_ = nullptr;
  Driver::Owned stream_;
};

}  // namespace ckptdb::engine
