#include "device/pinned_ring.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/machine.hpp"

namespace ckptdb::engine {

PinnedRing::PinnedRing(const Driver& driver, std::uint64_t budget) {
  if (budget < kBufferSize) {
    fail(ErrorCode::Unsupported, "the budget for pinned memory is under {} bytes", kBufferSize);
  }
  // While each core empties one buffer, the device can be filling another.
  const std::uint64_t wanted =
      std::min<std::uint64_t>(std::clamp(2 * usable_cores(), 8U, 64U), budget / kBufferSize);
  try {
    while (buffers_.size() < wanted) {
      buffers_.push_back(Driver::own(driver.allocate_pinned, driver.free_pinned, kBufferSize,
                                     Driver::kPinnedPortable | Driver::kPinnedMapped));
      idle_.push_back(static_cast<std::byte*>(buffers_.back().get()));
    }
  } catch (const Error& error) {
    if (buffers_.empty() || error.system_error() != ENOMEM) {
      throw;
    }
  }
}

PinnedRing::Loan PinnedRing::borrow() {
  std::unique_lock lock(mutex_);
  returned_.wait(lock, [&] { return !idle_.empty(); });
  Loan loan(idle_.back(), {this});
  idle_.pop_back();
  return loan;
}

void PinnedRing::GiveBack::operator()(std::byte* buffer) const {
  const std::scoped_lock lock(ring->mutex_);
  ring->idle_.push_back(buffer);  // It has had room for them all.
  ring->returned_.notify_one();
}

}  // namespace ckptdb::engine
