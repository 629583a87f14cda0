#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "read/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// The segments that one call has open, which its threads share. Their number is bounded, and none
/// stays open between calls: the pin keeps their names valid.
class SegmentFiles {
 public:
  enum class Pattern : std::uint8_t {
    Scattered,
    Sequential,
    FromTheDisk,  ///< Past the page cache. For one thread.
  };

  SegmentFiles(const StoreFolder& store, Pattern pattern) : store_(store), pattern_(pattern) {}
  /// It follows the snapshot's store if that is moved, even in the middle of the call.
  SegmentFiles(const PinnedSnapshot& snapshot, Pattern pattern)
      : store_(snapshot.store()), snapshot_(&snapshot), pattern_(pattern) {}

  /// Throws Corruption if it is missing.
  [[nodiscard]] std::shared_ptr<const File> open(SegmentId id);

  [[nodiscard]] bool uses_the_cache() const { return pattern_ != Pattern::FromTheDisk; }

  /// As record_damage().
  void record_damage(std::span<const Extent> extents);

 private:
  struct Open {
    std::shared_ptr<const File> file;
    std::uint64_t last_use = 0;
  };

  [[nodiscard]] StoreFolder located() const {
    return snapshot_ != nullptr ? snapshot_->located_store() : store_;
  }
  [[nodiscard]] File open_file(SegmentId id);

  const StoreFolder& store_;
  const PinnedSnapshot* snapshot_ = nullptr;
  Pattern pattern_;
  std::atomic<std::uint64_t> damaged_extents_ = 0;
  std::mutex mutex_;
  std::optional<Layout> layout_;  ///< Where the store was last found.
  std::map<SegmentId, Open> open_;
  std::uint64_t uses_ = 0;
};

}  // namespace ckptdb::engine
