#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "index/lmdb_pages.hpp"

struct MDB_env;
struct MDB_txn;

// An LMDB tree that is built once and then only read. LMDB works in memory here, so it takes no
// lock and touches no file of the store. Failures throw Error.
namespace ckptdb::engine {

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
