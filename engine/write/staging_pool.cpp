#include "write/staging_pool.hpp"

#include <algorithm>
#include <utility>

#include "codec/stream_copy.hpp"

namespace ckptdb::engine {

std::shared_ptr<std::byte> StagingPool::try_lend(std::uint64_t budget) {
  struct Loan {
    std::shared_ptr<StagingPool> pool;
    Region chunk;
    ~Loan() {
      if (pool) {
        pool->give_back(std::move(chunk));
      }
    }
  };
  const auto loan = std::make_shared<Loan>();
  const std::scoped_lock lock(mutex_);
  if ((lent_ + 1) * kChunkSize > budget) {
    return nullptr;
  }
  if (idle_.empty()) {
    idle_.reserve(lent_ + 1);  // So that giving back cannot fail.
    idle_.emplace_back(kChunkSize);
    prefer_huge_pages(idle_.back().bytes());
    hide_from_forks(idle_.back().bytes());
  }
  loan->chunk = std::move(idle_.back());
  loan->pool = shared_from_this();
  idle_.pop_back();
  most_lent_ = std::max(most_lent_, ++lent_);
  return {loan, loan->chunk.bytes().data()};
}

bool StagingPool::has_room(std::uint64_t bytes, std::uint64_t budget) {
  const std::scoped_lock lock(mutex_);
  return (lent_ + divide_up(bytes, kChunkSize)) * kChunkSize <= budget;
}

std::uint64_t StagingPool::size() {
  const std::scoped_lock lock(mutex_);
  return (lent_ + idle_.size()) * kChunkSize;
}

void StagingPool::trim() {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t needed = std::max(most_lent_, most_lent_before_);
  idle_.resize(std::min<std::uint64_t>(idle_.size(), needed - lent_));
  most_lent_before_ = std::exchange(most_lent_, lent_);
}

void StagingPool::give_back(Region&& chunk) noexcept {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(chunk));
  --lent_;
}

std::shared_ptr<std::byte> StagingArena::try_take(std::uint64_t size) {
  if (!chunk_ || used_ + size > StagingPool::kChunkSize) {
    chunk_ = pool_.try_lend(budget_);
    used_ = 0;
  }
  if (!chunk_) {
    return nullptr;
  }
  return {chunk_, chunk_.get() + std::exchange(used_, round_up(used_ + size, kCacheLine))};
}

}  // namespace ckptdb::engine
