#pragma once

// A set that forgets its oldest keys, for work over a whole store that must keep to bounded memory.

#include <cstddef>
#include <unordered_set>
#include <utility>

namespace ckptdb::engine {

/// Holds at least the last `capacity` keys that were added, and at most twice as many.
template <typename Key, typename Hasher = std::hash<Key>>
class RecentSet {
 public:
  explicit RecentSet(std::size_t capacity) : capacity_(capacity) {}

  [[nodiscard]] bool contains(const Key& key) const {
    return newer_.contains(key) || older_.contains(key);
  }
  /// Returns whether `key` was absent.
  bool add(const Key& key) {
    const bool is_new = !contains(key);
    if (newer_.size() == capacity_) {
      older_ = std::exchange(newer_, {});
    }
    newer_.insert(key);
    return is_new;
  }

 private:
  std::size_t capacity_;
  std::unordered_set<Key, Hasher> newer_;
  std::unordered_set<Key, Hasher> older_;
};

}  // namespace ckptdb::engine
