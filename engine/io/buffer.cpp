#include "io/buffer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/arithmetic.hpp"
#include "io/fork.hpp"

namespace ckptdb::engine {
namespace {

constexpr std::uint64_t kSmallest = 256 * kKiB;
constexpr std::uint64_t kPoolBytes = 64 * kMiB;

/// Guarded by hold_off_forks().
struct Pool {
  std::array<Region, kPoolBytes / kSmallest> slots;
  std::uint64_t bytes = 0;

  Region* find(std::uint64_t size) {
    auto* found = std::ranges::find(slots, size, [](const Region& r) { return r.bytes().size(); });
    return found == slots.end() ? nullptr : found;
  }
};

Pool& pool() {
  static auto* const shared = new Pool();
  return *shared;
}

Region borrow(std::uint64_t size) {
  {
    const auto lock = hold_off_forks();
    if (Region* idle = pool().find(size)) {
      pool().bytes -= size;
      return std::move(*idle);
    }
  }
  Region fresh(size);
  prefer_huge_pages(fresh.bytes());
  return fresh;
}

}  // namespace

Buffer::~Buffer() { give_back(); }

std::span<std::byte> Buffer::take(std::uint64_t size) {
  if (size > region_.bytes().size()) {
    give_back();
    region_ = borrow(std::bit_ceil(std::max(size, kSmallest)));
  }
  return region_.bytes().first(size);
}

void Buffer::give_back() noexcept {
  const std::uint64_t size = region_.bytes().size();
  if (size == 0) {
    return;
  }
  const auto lock = hold_off_forks();
  if (pool().bytes + size <= kPoolBytes) {
    pool().bytes += size;
    *pool().find(0) = std::move(region_);
  }
}

}  // namespace ckptdb::engine
