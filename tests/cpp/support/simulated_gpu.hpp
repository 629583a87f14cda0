#pragma once

// Tensors on the simulated GPU, whose memory a test can also reach from the host.

#include <bit>
#include <memory>

#include "ckptdb/internal/device.hpp"
#include "controls.hpp"
#include "support/helpers.hpp"

namespace ckptdb::test {

inline constexpr std::uintptr_t kCallersStream = 7;

inline DeviceOptions simulated(std::uint64_t pinned_budget = DeviceOptions().pinned_budget) {
  return {CKPTDB_SIMULATED_CUDA, CKPTDB_SIMULATED_CUDA, pinned_budget};
}

/// Puts the simulation's settings back when the test ends.
struct SimulationReset {
  ~SimulationReset() {
    simulated_fail("", -1, 0);
    simulated_set("pinned_limit", INT64_MAX);
    for (const char* setting : {"wrong_hash_size", "spoiled_copies", "is_held"}) {
      simulated_set(setting, 0);
    }
  }
};

class SimulatedGpu {
 public:
  explicit SimulatedGpu(const DeviceOptions& options = simulated()) : devices_(options) {
    (void)devices_.open(0);
    (void)take("from_device");
    (void)take("to_device");
  }

  /// The same view of the same memory, on a device and after the caller's work so far.
  Tensor place(Tensor tensor, int ordinal = 0) {
    auto& access = accesses_[ordinal];
    if (!access) {
      access = std::make_shared<DeviceAccess>(devices_.open(ordinal),
                                              [this](const std::byte*) { return is_still_there; });
    }
    access->order_after(kCallersStream);
    auto& memory = std::get<Memory>(tensor.data);
    memory.data = std::bit_cast<const std::byte*>(device_address(ordinal, memory.data));
    memory.device = access;
    return tensor;
  }

  Value place(Blobs& blobs) {
    Dict state;
    for (auto& [name, bytes] : blobs) {
      state.emplace_back(name, place(Tensor::view(DType::UInt8, {bytes.size()}, std::span(bytes))));
    }
    return state;
  }

  /// Returns one of the simulation's counts, and starts it afresh.
  static std::uint64_t take(const char* count) {
    const std::int64_t value = simulated_get(count);
    simulated_set(count, 0);
    return static_cast<std::uint64_t>(value);
  }

  bool is_still_there = true;

 private:
  SimulationReset reset_;
  Devices devices_;
  std::map<int, std::shared_ptr<DeviceAccess>> accesses_;
};

}  // namespace ckptdb::test
