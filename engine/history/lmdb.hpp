#pragma once

// The LMDB tree inside the index, which is built once and then only read. LMDB works on checked
// copies in memory, so it takes no lock and never sees a file of the store. Failures throw Error.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "codec/bytes.hpp"
#include "io/memory_file.hpp"

struct MDB_env;
struct MDB_txn;

namespace ckptdb::engine {

/// As LMDB sorts keys.
struct KeyOrder {
  bool operator()(ByteView first, ByteView second) const;
};

[[nodiscard]] bool has_prefix(ByteView key, ByteView prefix);

/// LMDB 0.9 trusts every byte of its file, so it is never shown a stored one. It gets this private
/// copy, into which a page goes only after its checksum and its structure have been checked. A
/// lookup brings in just the pages from the root to one leaf. Failures throw Error.
class LmdbPages {
 public:
  /// LMDB starts with two pages that each describe a transaction. A tree has had only one.
  static constexpr std::uint64_t kMetaPage = 1;

  /// Gives the stored page of this number, having checked its checksum.
  using ReadPage = std::function<Bytes(std::uint64_t)>;

  LmdbPages(std::uint64_t last_page, ReadPage read);

  [[nodiscard]] const MemoryFile& file() const { return file_; }
  [[nodiscard]] std::uint64_t size() const { return (last_page_ + 1) * page_size_; }

  /// Brings in all that LMDB reads to find `key`.
  void bring_in_key(ByteView key) { walk({key, false}); }
  /// The same for every key that starts with `prefix`, and the one after, at which a cursor stops.
  void bring_in_prefix(ByteView prefix) { walk({prefix, true}); }

 private:
  struct Wanted {
    ByteView key;
    bool is_prefix;
  };

  /// Its parent says that a page's keys are from `lowest` up to, and not including, `end`.
  struct Subtree {
    std::uint64_t root;
    std::uint64_t height;
    ByteView lowest{};
    std::optional<ByteView> end{};
  };

  void walk(const Wanted& wanted);
  void bring_in(const Subtree& tree, const Wanted& wanted);
  void bring_in_value(std::uint64_t first, std::uint64_t size);
  void claim(std::uint64_t number);

  std::uint64_t last_page_;
  ReadPage read_;
  MemoryFile file_;
  std::uint64_t page_size_ = 0;
  std::uint64_t root_ = 0;
  std::uint64_t height_ = 0;
  std::set<std::uint64_t> claimed_;  ///< In this walk. A tree reaches each page once.
};

using IndexRecords = std::map<Bytes, Bytes, KeyOrder>;

/// Gives `take` each page of a tree of these records, in order from LmdbPages::kMetaPage. There
/// must be one record at least, and keys have 1 to 511 bytes.
void build_lmdb_tree(const IndexRecords& records, const std::function<void(ByteView)>& take);

/// One transaction, in an environment of its own.
class LmdbTransaction {
 public:
  LmdbTransaction(const MemoryFile& file, unsigned flags, std::uint64_t map_size);

  [[nodiscard]] MDB_env* environment() const { return environment_.get(); }
  [[nodiscard]] MDB_txn* get() const { return transaction_.get(); }
  [[nodiscard]] unsigned database() const { return database_; }
  void commit();

 private:
  struct Close {
    void operator()(MDB_env* environment) const noexcept;
    void operator()(MDB_txn* transaction) const noexcept;
  };

  std::unique_ptr<MDB_env, Close> environment_;
  std::unique_ptr<MDB_txn, Close> transaction_;
  unsigned database_ = 0;
};

/// Every page on the way to a key has been checked, so a key that is not found is not there.
class LmdbReader {
 public:
  LmdbReader(std::uint64_t last_page, LmdbPages::ReadPage read);

  /// Valid for as long as this is.
  [[nodiscard]] std::optional<ByteView> get(ByteView key);
  [[nodiscard]] IndexRecords starting_with(ByteView prefix);

 private:
  LmdbPages pages_;
  LmdbTransaction transaction_;
};

}  // namespace ckptdb::engine
