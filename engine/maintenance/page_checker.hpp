#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_set>

#include "read/page_reader.hpp"
#include "read/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// Runs `work`, and returns what was wrong if it met damage or an unreadable sector.
[[nodiscard]] std::optional<std::string> damage_in(const std::function<void()>& work);

/// Checks the pages of one snapshot after another, on all cores. It remembers what was sound, so
/// that what snapshots share is read once.
class PageChecker {
 public:
  /// For each of `records` that is damaged, the first thing found wrong.
  using Findings = std::map<const TensorRecord*, std::string>;

  [[nodiscard]] Findings check(const PinnedSnapshot& snapshot,
                               std::span<const TensorRecord* const> records,
                               const Progress& progress);

  /// Every page table and layer that has had a part in a failure.
  [[nodiscard]] const std::set<Extent>& damaged() const { return damaged_; }

 private:
  struct Hasher {
    std::size_t operator()(const Hash& hash) const { return hash.low; }
  };

  std::optional<std::string> check_table(PageReader& reader, const Box& box, std::uint64_t table);
  std::optional<std::string> check_page(PageReader& reader, const Page& page, std::uint64_t size);
  bool is_known_sound(const Hash& key);
  void remember_sound(const Hash& key);

  std::mutex mutex_;
  std::unordered_set<Hash, Hasher> sound_;
  std::set<Extent> damaged_;
};

}  // namespace ckptdb::engine
