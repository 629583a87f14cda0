#pragma once

// The difference between two versions of a page, as stored layers to add and to subtract. Patches
// and deltas are sums, so each can be applied in either direction. A reader that holds one version
// therefore reaches another through the layers that the two do not have in common.

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "history/pinned_snapshot.hpp"
#include "read/page_reader.hpp"

namespace ckptdb::engine {

struct SignedLayer {
  Layer layer;
  bool is_subtracted = false;
};

/// In the order in which they are applied. None is a base.
using PageDifference = std::vector<SignedLayer>;

[[nodiscard]] std::uint64_t stored_size(const PageDifference& difference);

/// Adds or subtracts a layer whose bytes are `stored`. Throws Corruption if it is malformed.
void apply_signed(const SignedLayer& layer, ByteView stored, std::span<std::byte> page);

/// Applies the difference to `page`, and returns whether that gave the hash `wanted`. A failure is
/// not recorded as damage, since the cause may be what `page` held.
[[nodiscard]] bool try_apply(const PageDifference& difference, const Hash& wanted,
                             std::span<std::byte> page, PageReader& reader);

/// A page table's pages, as they are wanted and as the reader holds them.
struct TableVersions {
  TableRef listed;
  std::vector<Page> pages{};
  std::vector<Page> held{};            ///< Empty if they are unknown.
  std::vector<std::size_t> changed{};  ///< The pages for which a difference is sought.
  /// One for each page, or none at all. Set only where it is smaller than the page's own layers.
  std::vector<std::optional<PageDifference>> differences{};

  /// Null if the page has to be read whole.
  [[nodiscard]] const PageDifference* difference_of(std::size_t at) const;
  /// Adds to `layers` the page's difference, or else its own layers. Returns their size.
  std::uint64_t list_layers_to_read(std::size_t at, std::vector<Layer>& layers) const;
};

/// Finds differences from the pages of `since` to those of `snapshot`. Where two versions have no
/// layer in common, because a chain ended or was compacted between them, it goes back through the
/// snapshots between them. Whatever it cannot read only leaves pages without a difference.
/// Safe for many threads, and the arguments must outlive it.
class DifferenceFinder {
 public:
  /// `files` are those of `snapshot`. If each result `is_hashed`, a difference need only be likely.
  DifferenceFinder(const PinnedSnapshot& snapshot, const PinnedSnapshot& since, OpenSegments& files,
                   bool is_hashed);

  /// As OpenSegments::prefetch_tables(), for tables of `since`.
  void prefetch_held(std::span<const TableRef> tables) { held_files_.prefetch_tables(tables); }
  /// The pages of a table of `since`, or none if it cannot be read.
  [[nodiscard]] std::vector<Page> held_pages(const Box& box, std::uint64_t table);

  /// Sets the differences of the tables' changed pages.
  void find(std::span<TableVersions* const> tables, PageReader& reader);

 private:
  struct PageSearch;
  struct TableSearch;

  [[nodiscard]] std::optional<PageDifference> between(const Page& from, const Page& to);
  [[nodiscard]] bool are_equal(const Layer& a, const Layer& b);
  [[nodiscard]] bool try_to_end(TableVersions& table, const PageSearch& search,
                                const Page& reached);
  [[nodiscard]] bool go_back_to(const Page& earlier, TableVersions& table, PageSearch& search);
  void go_back_to(const PinnedSnapshot& earlier, std::vector<TableSearch>& searches,
                  PageReader& reader);
  /// The snapshots to go back through, from the parent of `snapshot` on. Null past the last.
  [[nodiscard]] const PinnedSnapshot* earlier_snapshot(std::size_t number);

  const PinnedSnapshot& snapshot_;
  const PinnedSnapshot& since_;
  Footers& footers_;
  bool is_hashed_;
  OpenSegments held_files_;
  std::mutex mutex_;
  std::vector<Pin> earlier_;
  bool has_all_earlier_ = false;
};

}  // namespace ckptdb::engine
