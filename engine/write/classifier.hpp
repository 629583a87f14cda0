#pragma once

// The second stage of the write pipeline. From hashes alone, the classifier decides what need not
// be written: a table or a page that the destination has already, or that occurs earlier in the
// same write. The pages that are left unshared go on to a PagePolicy.

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "core/flat_map.hpp"
#include "write/page_source.hpp"

namespace ckptdb::engine {

/// Tables with equal keys can stand for one another. A box of one page is aligned differently from
/// the end of a longer box, so their keys differ.
struct TableKey {
  Hash digest;
  std::uint64_t size = 0;
  bool is_whole_box = false;

  TableKey(const TableRef& table, const Hash& of_its_pages)
      : digest(of_its_pages), size(table.size()), is_whole_box(table.is_whole_box()) {}
  explicit TableKey(const TableRef& stored) : TableKey(stored, digest_of(stored.listed())) {}
  bool operator==(const TableKey&) const = default;

  struct Hasher {
    std::size_t operator()(const TableKey& key) const noexcept { return key.digest.low; }
  };
};

/// Finds the tables and pages in the destination that may be shared, for one thread. A save looks
/// in its parent, and a compaction or a copy in the whole store.
class PageFinder {
 public:
  virtual ~PageFinder() = default;

  /// Finds a table with this key. If there is none to share, gives `table` its neighbours.
  [[nodiscard]] virtual std::optional<PageTable> find_table(const TableKey& key,
                                                            OpenTable& table) = 0;
  [[nodiscard]] virtual std::optional<Page> find_page(const OpenTable& table, std::size_t at) = 0;
};

/// The table that `reference` has under the same tensor name, and at the same position in a box for
/// which start_alike() holds.
[[nodiscard]] std::optional<TableRef> same_place_in(const Manifest& reference,
                                                    const TableRef& table);

/// As above, among the `boxes` of one record.
[[nodiscard]] std::optional<TableRef> same_place_in(const TensorRecord& record,
                                                    std::span<const Box> boxes,
                                                    const TableRef& table);

/// The pages of `other`, up to the first whose size differs from the same page of `table`.
[[nodiscard]] std::vector<Page> read_neighbours(const TableRef& table, const TableRef& other,
                                                PageReader& reader);

/// read_neighbours() of the table that same_place_in() finds. None if it finds none, or if
/// `reference` is null.
[[nodiscard]] std::vector<Page> neighbours_in(const Manifest* reference, const TableRef& table,
                                              PageReader& reader);

/// Which duplicates within one write are stored only once.
enum class Duplicates : std::uint8_t { None, Tables, TablesAndPages };

/// Serves one write. Safe for many threads; of two duplicates, the first to arrive is stored.
class Classifier {
 public:
  explicit Classifier(Duplicates shared, std::size_t expected_tables = 0)
      : shared_(shared), first_tables_(expected_tables) {}

  /// Returns whether the whole table is shared, with the destination or with a duplicate.
  [[nodiscard]] bool try_share_table(const TableKey& key, OpenTable& table, PageFinder& finder);
  /// Lists the rest in `table.unshared`. The pages must last until copy_duplicate_pages().
  void share_pages(OpenTable& table, PageFinder& finder);

  /// Fills in the duplicate pages. Call it once the unshared pages have their layers.
  void copy_duplicate_pages() const;
  /// Fills in the duplicate tables. Call it once the other tables have their results.
  void copy_duplicate_tables() const;

 private:
  /// Returns whether `firsts` has an earlier item for `key`, and if so adds the pair to `copies`.
  template <typename Firsts, typename Key, typename Item>
  bool is_duplicate(Firsts& firsts, const Key& key, Item& item,
                    std::vector<std::pair<const Item*, Item*>>& copies);

  Duplicates shared_;
  std::mutex mutex_;
  FlatMap<TableKey, const PageTable*, TableKey::Hasher> first_tables_;
  FlatMap<Hash, const Page*, Hash::Hasher> first_pages_;
  std::vector<std::pair<const PageTable*, PageTable*>> table_copies_;
  std::vector<std::pair<const Page*, Page*>> page_copies_;
};

}  // namespace ckptdb::engine
