#pragma once

// How tests steer the simulated CUDA driver, which is a library that the engine loads in place of
// the real one.
//
// A device's memory is the host's own, at an address with the device's number in its top byte, so
// code that reads it directly crashes. No work runs until something waits for it, and the work
// between two events on a stream that the engine has made runs in a random order. So a missing wait
// always gives stale bytes.

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

/// Settings:
///   capability       the compute capability of every device, 90 at first
///   pinned_limit     the most pinned bytes that are granted
///   wrong_hash_size  the kernel gets the hash of every run of this length wrong
///   spoiled_copies   how many of the next runs that go to the host get a bit flipped
///   is_held          whether waits for the engine's streams block
/// Counts:
///   from_device, to_device   the bytes that have crossed, with hashes and positions
///   pinned, allocated        the bytes that are held, on the host and on the devices
///   pending                  the work that has been enqueued and has not run
///   waiting                  the threads that `is_held` is blocking
void simulated_set(const char* name, std::int64_t value);
std::int64_t simulated_get(const char* name);

/// After `successes` more of them, the next call with this name returns `result`. An empty name
/// stands for every call that does not release something, and a negative count for none.
void simulated_fail(const char* call, std::int64_t successes, int result);

/// Enqueues a write to a device's memory on one of the caller's streams, which any number names.
void simulated_write(std::uintptr_t stream, std::uint64_t address, const void* bytes,
                     std::size_t size);
/// Runs all the work of all the streams.
void simulated_finish();
}
#pragma GCC visibility pop

namespace ckptdb::test {

inline constexpr unsigned kDeviceShift = 56;

inline std::uint64_t device_address(int ordinal, const void* memory) {
  return reinterpret_cast<std::uintptr_t>(memory) | static_cast<std::uint64_t>(ordinal + 1)
                                                        << kDeviceShift;
}

}  // namespace ckptdb::test
