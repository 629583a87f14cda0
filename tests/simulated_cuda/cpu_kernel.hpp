#pragma once

// The kernel's own source, built for the CPU. A block's threads take turns between barriers, in an
// order that changes, and an access that a GPU would refuse ends the process.

#include <bit>
#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "controls.hpp"
#include "device/kernel/task.hpp"

namespace ckptdb::test {

inline void require(bool holds, const char* rule) {
  if (!holds) {
    std::cerr << "the simulated GPU has been misused: " << rule << "\n";
    std::abort();
  }
}

/// -1 for an address on the host.
inline int device_at(std::uint64_t address) {
  return static_cast<int>(address >> kDeviceShift) - 1;
}

inline std::byte* host_pointer(std::uint64_t address) {
  return std::bit_cast<std::byte*>(address & ((std::uint64_t{1} << kDeviceShift) - 1));
}

}  // namespace ckptdb::test

namespace ckptdb::engine::kernel {

template <typename Step>
void on_each_thread(const Step& step) {
  static u32 first = 0;
  first += 37;
  for (u32 turn = 0; turn < kThreads; ++turn) {
    step((first + 167 * turn) % kThreads);
  }
}

template <typename Item>
Item& item_at(u64 address) {
  test::require(address % alignof(Item) == 0, "an access must be aligned");
  return *reinterpret_cast<Item*>(test::host_pointer(address));
}

inline u64 multiply_high(u64 a, u64 b) {
  __extension__ using Wide = unsigned __int128;
  return static_cast<u64>(static_cast<Wide>(a) * b >> 64U);
}

}  // namespace ckptdb::engine::kernel

#include "device/kernel/kernel.hpp"
