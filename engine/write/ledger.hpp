#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "write/base.hpp"
#include "write/lanes.hpp"

namespace ckptdb::engine {

using BytesUsed = std::map<SegmentId, std::uint64_t>;

struct WrittenBoxes {
  SegmentUses segments;     ///< All that the boxes need, old and new.
  std::uint64_t bytes = 0;  ///< The size of the new ones.

  /// Takes in what another writer of the same commit needs.
  void add(const WrittenBoxes& other);
};

/// What the workers of one commit share: which tables are equal, and what all of them need.
class Ledger {
 public:
  explicit Ledger(std::size_t expected_tables) : claimed_(expected_tables) {}

  /// Whether `table` is the first with this content. If not, it will become a copy of the first.
  [[nodiscard]] bool claim(const Content& content, PageTable& table);

  void add(const BytesUsed& used);

  /// Once every worker has finished.
  [[nodiscard]] WrittenBoxes finish(const SegmentSizes& written, const ParentPages& base);

 private:
  std::mutex mutex_;
  std::unordered_map<Content, const PageTable*, Content::Hasher> claimed_;
  std::vector<std::pair<const PageTable*, PageTable*>> copies_;
  BytesUsed used_;
};

}  // namespace ckptdb::engine
