#pragma once

// The memory of one tensor in an edit, and how a commit finds which of its pages were written. The
// address never changes, even when committed pages are mapped afresh.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "history/pinned_snapshot.hpp"
#include "io/composite_region.hpp"
#include "io/page_map.hpp"
#include "read/mapping.hpp"
#include "write/page_source.hpp"

namespace ckptdb::engine {

/// A tensor's bytes as private, writable memory at a fixed address, with what it takes to tell
/// which pages have changed since the last commit. A tensor of one page is a plain copy.
class EditedTensor {
 public:
  /// All zeros, and stored nowhere.
  EditedTensor(DType dtype, const Shape& shape);
  /// `holder` is of `snapshot`.
  EditedTensor(const Pin& snapshot, const TensorRecord& holder);

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  /// How it is cut, with no tables.
  [[nodiscard]] const Box& box() const { return box_; }

  /// Finds the changes in one table's pages: from the kernel, or without `page_map` by hashing
  /// them all. Threads may work on different tables at once.
  void find_changes(std::uint64_t table, const PageMap* page_map);

  // As of the last find_changes().
  /// One for each page of the table, or none if none of them has changed.
  [[nodiscard]] std::span<const PageChange> changes_in(std::uint64_t table) const;
  [[nodiscard]] const Hash& hash_of_page(std::uint64_t page) const { return hashes_[page]; }
  [[nodiscard]] bool has_changes() const;
  /// The private memory that these pages would give back if they were stored raw.
  [[nodiscard]] std::uint64_t private_bytes(std::uint64_t first, std::uint64_t last) const;
  /// Asks the commit to store them so.
  void flatten(std::uint64_t first, std::uint64_t last);

  /// Takes the last find_changes() as committed, as `stored` in `snapshot`, where `origin` (or
  /// null) stood in `parent`. It maps afresh the pages that are now raw. A part that it cannot is
  /// left as it is, which costs memory and keeps an older snapshot pinned, but is no error.
  void rebase(const Pin& parent, const Box* origin, const Pin& snapshot, const Box& stored);

 private:
  /// The parts of a page that are private memory.
  struct Copies {
    std::uint64_t bytes = 0;
    Hash fingerprint{};  ///< Of what they hold and where they lie.

    bool operator==(const Copies&) const = default;
  };

  struct PageState {
    Hash committed;
    Copies committed_copies{};
    Copies copies{};  ///< At the last find_changes().
    Pin pin{};        ///< Keeps the file that it shows.
  };

  void allocate();
  void note_copies(const std::vector<bool>& is_mapped, const Path& sample);
  [[nodiscard]] ByteRange range_of(std::uint64_t page) const;
  [[nodiscard]] Copies measure(std::uint64_t page, std::span<const ByteView> copies) const;
  void rebase_table(std::uint64_t table, const Box* origin, const Box& stored, OpenSegments& files,
                    const Pin& parent, const Pin& snapshot);
  void remap(Run pages, OpenSegments& files, const Pin& snapshot);

  Box box_;
  std::shared_ptr<CompositeRegion> composite_;  ///< Null for a plain copy.
  std::shared_ptr<std::byte> copy_;
  std::span<std::byte> bytes_;
  std::vector<PageState> pages_;
  // For each page, at the last find_changes().
  std::vector<PageChange> changes_;
  std::vector<Hash> hashes_;
};

}  // namespace ckptdb::engine
