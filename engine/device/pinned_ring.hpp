#pragma once

// The pinned buffers through which every byte crosses between the host and a GPU. Their number is
// fixed, so pinned memory does not grow with the state.

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "core/arithmetic.hpp"
#include "device/driver.hpp"

namespace ckptdb::engine {

/// Every device can reach the buffers, at the addresses that the host uses. Safe for many threads.
class PinnedRing {
 public:
  static constexpr std::uint64_t kBufferSize = 4 * kMiB;

  struct GiveBack {
    PinnedRing* ring = nullptr;
    void operator()(std::byte* buffer) const;
  };
  /// Nothing that the device is still doing may use a buffer when its loan ends.
  using Loan = std::unique_ptr<std::byte, GiveBack>;

  /// Needs a current context. Takes fewer buffers if the driver refuses some, and throws as the
  /// driver does if it gets none.
  PinnedRing(const Driver& driver, std::uint64_t budget);

  /// Waits if all are lent, so a thread must not borrow a second.
  [[nodiscard]] Loan borrow();
  [[nodiscard]] unsigned size() const { return static_cast<unsigned>(buffers_.size()); }

 private:
  std::vector<Driver::Owned> buffers_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::byte*> idle_;
};

}  // namespace ckptdb::engine
