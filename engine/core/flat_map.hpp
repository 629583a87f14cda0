#pragma once

// A hash map for the lookups that a save makes for each tensor. With 100,000 tensors, allocating,
// following and freeing the nodes of std::unordered_map took a fifth of a save's time.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace ckptdb::engine {

/// Entries are only added, and there are fewer than 2^32. Adding one may move the others.
template <typename Key, typename Mapped, typename Hasher = std::hash<Key>>
class FlatMap {
 public:
  explicit FlatMap(std::size_t expected = 0) {
    entries_.reserve(expected);
    slots_.resize(std::bit_ceil(2 * expected + 2));
  }

  [[nodiscard]] bool empty() const { return entries_.empty(); }

  /// Null if there is no such key.
  [[nodiscard]] const Mapped* find(const Key& key) const {
    const std::uint32_t entry = slots_[slot_for(key, hash_of(key))].entry;
    return entry == 0 ? nullptr : &entries_[entry - 1].second;
  }

  /// Throws std::out_of_range if there is no such key.
  [[nodiscard]] const Mapped& at(const Key& key) const {
    return entries_.at(slots_[slot_for(key, hash_of(key))].entry - 1).second;
  }

  /// Returns what the key maps to, and whether that is `mapped` because the key is new.
  std::pair<Mapped&, bool> try_emplace(const Key& key, const Mapped& mapped) {
    if (2 * entries_.size() >= slots_.size()) {
      grow();
    }
    const std::uint32_t hash = hash_of(key);
    Slot& slot = slots_[slot_for(key, hash)];
    const bool is_new = slot.entry == 0;
    if (is_new) {
      entries_.emplace_back(key, mapped);
      slot = {hash, static_cast<std::uint32_t>(entries_.size())};
    }
    return {entries_[slot.entry - 1].second, is_new};
  }

 private:
  struct Slot {
    std::uint32_t hash = 0;
    std::uint32_t entry = 0;  ///< Counts from 1. Zero in an empty slot.
  };

  /// Mixed, because std::hash gives addresses and integers as they are.
  static std::uint32_t hash_of(const Key& key) {
    return static_cast<std::uint32_t>(Hasher()(key) * 0x9e3779b97f4a7c15U >> 32U);
  }

  /// The slot that has the key, or else the empty one that it would get.
  [[nodiscard]] std::size_t slot_for(const Key& key, std::uint32_t hash) const {
    std::size_t at = std::uint64_t{hash} * slots_.size() >> 32U;
    while (slots_[at].entry != 0 &&
           (slots_[at].hash != hash || !(entries_[slots_[at].entry - 1].first == key))) {
      at = (at + 1) & (slots_.size() - 1);
    }
    return at;
  }

  void grow() {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.entry != 0) {
        slots_[slot_for(entries_[slot.entry - 1].first, slot.hash)] = slot;
      }
    }
  }

  std::vector<std::pair<Key, Mapped>> entries_;
  std::vector<Slot> slots_;
};

}  // namespace ckptdb::engine
