#pragma once

// What a language binding needs to save from, and read into, the memory of a GPU. It opens each
// device once, and gives the tensors of each call a DeviceAccess, as their Memory::device.
//
// Whatever CUDA refuses is thrown as Storage: with ENOMEM for memory, and otherwise with ENODEV.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace ckptdb {

namespace engine {
class Device;
class DeviceEvent;
}  // namespace engine

struct DeviceOptions {
  std::string driver{"libcuda.so.1"};  ///< As dlopen() takes it.
  std::string compiler{};              ///< The same for NVRTC.
  /// The most pinned memory that all the devices take between them.
  std::uint64_t pinned_budget = std::uint64_t{1} << 30U;
};

/// The GPUs of a process, which share one ring of pinned buffers. Safe for many threads. Nothing
/// here works in the child of a fork, since CUDA does not.
class Devices {
 public:
  /// Loads the driver.
  explicit Devices(DeviceOptions options);
  ~Devices();

  /// The first call for a device compiles the kernel and tests it there. Throws Unsupported if the
  /// kernel does not compile, or gives a wrong result. The device may outlive this object.
  [[nodiscard]] std::shared_ptr<const engine::Device> open(int ordinal);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// One caller's use of one device. The engine touches none of the caller's memory until the work
/// that order_after() has named is done, and has finished with that memory when its call returns.
class DeviceAccess : public std::enable_shared_from_this<DeviceAccess> {
 public:
  /// Asked, on any thread, whether the tensor at an address still has its memory. If so, that
  /// memory must stay until the save has ended.
  using TryRetain = std::function<bool(const std::byte* address)>;

  /// With `try_retain`, an asynchronous save can read a page again to replace a damaged one.
  explicit DeviceAccess(std::shared_ptr<const engine::Device> device, TryRetain try_retain = {});
  ~DeviceAccess();

  /// Names all the work that is now in `stream`, a CUstream. Call it between the engine's calls.
  void order_after(std::uintptr_t stream);

  /// The bytes of tensors that have crossed to the host.
  [[nodiscard]] std::uint64_t bytes_from_device() const { return bytes_from_device_; }

  // For the engine, on any thread.

  [[nodiscard]] const engine::Device& device() const { return *device_; }
  void wait_for_caller() const;
  [[nodiscard]] bool try_retain(const std::byte* address) const {
    return try_retain_ && try_retain_(address);
  }
  void count_from_device(std::uint64_t bytes) { bytes_from_device_ += bytes; }

 private:
  std::shared_ptr<const engine::Device> device_;
  std::unique_ptr<engine::DeviceEvent> callers_work_;
  TryRetain try_retain_;
  std::atomic<std::uint64_t> bytes_from_device_ = 0;
};

}  // namespace ckptdb
