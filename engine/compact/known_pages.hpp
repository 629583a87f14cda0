#pragma once

// An index, in memory, of the pages and page tables that a store has, by their content. Compaction
// and copying share through it.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "write/classifier.hpp"

namespace ckptdb::engine {

/// Where a store has each page and table, by content, as snapshot after snapshot is added. Its
/// memory is bounded, so it forgets what has not been added again for over 100 GB of other pages.
///
/// Whatever it finds, it keeps from being removed until release(), by pinning a snapshot that
/// needs it. It never gives what verify has recorded as damaged. For one thread.
class KnownPages {
 public:
  explicit KnownPages(const StoreFolder& store);

  /// What is added from now on belongs to another snapshot, which the caller keeps alive until it
  /// calls this again. Its id may follow later.
  void begin_snapshot(SnapshotId id = 0) { owners_.push_back(id); }
  void set_snapshot_id(SnapshotId id) { owners_.back() = id; }
  void add(const TableRef& table);

  [[nodiscard]] std::optional<PageTable> find(const TableKey& key);
  [[nodiscard]] std::optional<Page> find(const Hash& page);
  void release() { pins_.clear(); }

  [[nodiscard]] bool is_damaged(const Page& page) const;

 private:
  struct Entry {
    PageTable table;
    std::size_t owner;  ///< In `owners_`.
  };
  struct Generation {
    std::unordered_map<TableKey, Entry, TableKey::Hasher> tables;
    /// By half of the hash, to save memory. The table tells whether the other half agrees.
    std::unordered_map<std::uint64_t, const Entry*> pages;
    std::uint64_t bytes = 0;
  };

  [[nodiscard]] bool try_pin(const Entry& entry);
  [[nodiscard]] const std::vector<Page>& pages_of(const PageTable& table);

  const StoreFolder& store_;
  std::set<Extent> damaged_;
  Generation newer_;
  Generation older_;
  std::vector<SnapshotId> owners_;
  std::map<std::size_t, Pin> pins_;  ///< Null if it is gone.
  std::optional<PageTable> last_read_;
  std::vector<Page> its_pages_;
};

}  // namespace ckptdb::engine
