#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>

#include "codec/bytes.hpp"
#include "io/file.hpp"

struct MDB_env;
struct MDB_txn;

namespace ckptdb::engine {

/// The index is missing, stale, damaged or cannot be written. It never leaves the engine, because
/// the files can answer whatever the index can.
class IndexUnusable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One LMDB transaction in an environment of its own, with a checksum on every record. The caller
/// holds the store's lock, which stands in for LMDB's lock table. Failures throw IndexUnusable.
class LmdbTransaction {
 public:
  /// Runs `work` in a read-only transaction.
  static void read(const Path& path, const std::function<void(const LmdbTransaction&)>& work);

  /// Runs `work` and commits, creating the file if need be. `work` runs again if the map is full.
  /// A power cut may undo the commit, but leaves the file whole.
  static void write(const Path& path, const std::function<void(LmdbTransaction&)>& work);

  /// Valid until the next change, or the end of the transaction.
  [[nodiscard]] std::optional<ByteView> get(ByteView key) const;
  /// Every record in order of key. It notices if some have gone missing.
  void for_each(const std::function<void(ByteView key, ByteView value)>& visit) const;

  void put(ByteView key, ByteView value);
  void erase(ByteView key);

 private:
  struct Close {
    void operator()(MDB_env* environment) const noexcept;
    void operator()(MDB_txn* transaction) const noexcept;
  };

  LmdbTransaction(const Path& path, unsigned flags, std::uint64_t spare_bytes);

  std::unique_ptr<MDB_env, Close> environment_;
  std::unique_ptr<MDB_txn, Close> transaction_;
  unsigned database_ = 0;
};

}  // namespace ckptdb::engine
