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

/// Orders keys as LMDB does.
struct KeyOrder {
  bool operator()(ByteView first, ByteView second) const;
};

[[nodiscard]] bool has_prefix(ByteView key, ByteView prefix);

/// LMDB 0.9 trusts every byte of its file, so it is given this private copy, into which a page goes
/// only after its checksum and its structure have been checked. A lookup copies in just the pages
/// from the root to one leaf.
class LmdbPages {
 public:
  /// LMDB starts with two meta pages. The one transaction that builds a tree writes the second.
  static constexpr std::uint64_t kMetaPage = 1;

  /// Gives the stored page of this number, having checked its checksum.
  using ReadPage = std::function<Bytes(std::uint64_t)>;

  LmdbPages(std::uint64_t last_page, ReadPage read);

  [[nodiscard]] const MemoryFile& file() const { return file_; }
  [[nodiscard]] std::uint64_t size() const { return (last_page_ + 1) * page_size_; }

  /// Copies in every page that LMDB reads to find `key`.
  void load_key(ByteView key) { walk({key, false}); }
  /// Copies in the pages of every key with `prefix`, and of the next key, where a cursor stops.
  void load_prefix(ByteView prefix) { walk({prefix, true}); }

 private:
  struct Wanted {
    ByteView key;
    bool is_prefix;
  };

  /// A page whose keys, by its parent, run from `lowest` up to, and not including, `end`.
  struct Subtree {
    std::uint64_t root;
    std::uint64_t height;
    ByteView lowest{};
    std::optional<ByteView> end{};
  };

  void walk(const Wanted& wanted);
  void load(const Subtree& tree, const Wanted& wanted);
  void load_value(std::uint64_t first, std::uint64_t size);
  void claim(std::uint64_t number);

  std::uint64_t last_page_;
  ReadPage read_;
  MemoryFile file_;
  std::uint64_t page_size_ = 0;
  std::uint64_t root_ = 0;
  std::uint64_t height_ = 0;
  std::set<std::uint64_t> claimed_;  ///< The pages met in this walk. None may be met twice.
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

/// Every page on the way to a key has been checked, so a key that is not found is proved absent.
class LmdbReader {
 public:
  LmdbReader(std::uint64_t last_page, LmdbPages::ReadPage read);

  /// The value stays valid for as long as this object lives.
  [[nodiscard]] std::optional<ByteView> get(ByteView key);
  [[nodiscard]] IndexRecords starting_with(ByteView prefix);

 private:
  LmdbPages pages_;
  LmdbTransaction transaction_;
};

}  // namespace ckptdb::engine
