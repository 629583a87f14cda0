#pragma once

// index.mdb holds keys and values: a header, the pages of an LMDB tree with a checksum after each,
// and then a journal of the transactions since that tree was built. A writer only appends to the
// file, or replaces it by a rename, so a reader needs no lock. A journal ends at its first record
// that fails its checksum, which leaves the index as it was after some earlier transaction.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <vector>

#include "format/layout.hpp"
#include "history/lmdb.hpp"

namespace ckptdb::engine {

/// The index is missing, damaged or cannot be written. This exception never leaves the engine,
/// because the files can answer whatever the index can.
class IndexUnusable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One transaction. A key with no value is erased.
using IndexChanges = std::map<Bytes, std::optional<Bytes>, KeyOrder>;

/// The index as it was when it was opened. For one thread. Failures throw IndexUnusable.
class IndexFile {
 public:
  explicit IndexFile(const Layout& layout);
  IndexFile(const IndexFile&) = delete;
  IndexFile& operator=(const IndexFile&) = delete;

  /// Whether there is an index to report as damaged if it cannot be used. A plain LMDB file, as
  /// release 0.1 wrote, does not count: it has no checksums and is never read.
  [[nodiscard]] static bool is_present(const Layout& layout);

  /// The value stays valid for as long as this object lives.
  [[nodiscard]] std::optional<ByteView> get(ByteView key) const;
  [[nodiscard]] IndexRecords starting_with(ByteView prefix) const;

  // To write the index, the caller holds the store's lock.

  /// This object goes on showing the index as it was. A power cut may undo the transaction.
  void commit(const IndexChanges& changes) const;
  /// Writes a new index without opening the old index.
  static void replace(const Layout& layout, const IndexRecords& records);

 private:
  struct Change {
    ByteView key;
    std::optional<ByteView> value;
  };

  void read_journal();
  [[nodiscard]] Bytes read_page(std::uint64_t number) const;
  [[nodiscard]] LmdbReader& tree() const;
  [[nodiscard]] bool try_append(const IndexChanges& changes) const;

  const Layout& layout_;
  std::optional<File> file_;
  std::uint64_t salt_ = 0;
  std::uint64_t page_size_ = 0;
  std::uint64_t last_page_ = 0;
  std::uint64_t tree_start_ = 0;
  std::uint64_t journal_start_ = 0;
  Bytes journal_;
  bool ends_cleanly_ = false;
  std::vector<Change> changes_;               ///< Views of `journal_`, oldest first.
  mutable std::unique_ptr<LmdbReader> tree_;  ///< Opened when the journal first lacks a key.
};

}  // namespace ckptdb::engine
