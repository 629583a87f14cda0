#pragma once

// The memory that asynchronous saves copy into, which never passes their budget.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "core/arithmetic.hpp"
#include "io/region.hpp"

namespace ckptdb::engine {

/// A store keeps its pool from save to save, because fresh memory is several times slower to fill.
/// Safe for many threads.
class StagingPool : public std::enable_shared_from_this<StagingPool> {
 public:
  static constexpr std::uint64_t kChunkSize = 2 * kMiB;

  /// A chunk, which returns to the pool on release. Null if the loans would pass `budget` bytes.
  [[nodiscard]] std::shared_ptr<std::byte> try_lend(std::uint64_t budget);
  [[nodiscard]] bool has_room(std::uint64_t bytes, std::uint64_t budget);
  /// The bytes in the pool's chunks, lent or idle.
  [[nodiscard]] std::uint64_t size();

  /// Frees the chunks that have not been needed since the trim() before last.
  void trim();

 private:
  void give_back(Region&& chunk) noexcept;

  std::mutex mutex_;
  std::vector<Region> idle_;
  std::uint64_t lent_ = 0;
  std::uint64_t most_lent_ = 0;
  std::uint64_t most_lent_before_ = 0;
};

/// Cuts chunks into pages, for one thread.
class StagingArena {
 public:
  StagingArena(StagingPool& pool, std::uint64_t budget) : pool_(pool), budget_(budget) {}

  /// Memory that starts on a cache line, and keeps its chunk on loan. Null if the budget is spent.
  [[nodiscard]] std::shared_ptr<std::byte> try_take(std::uint64_t size);

 private:
  StagingPool& pool_;
  std::uint64_t budget_;
  std::shared_ptr<std::byte> chunk_;
  std::uint64_t used_ = 0;
};

}  // namespace ckptdb::engine
