#include "index/lmdb.hpp"

#include <lmdb.h>

#include "codec/hash.hpp"
#include "core/arithmetic.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {
namespace {

class MapFull : public IndexUnusable {
 public:
  using IndexUnusable::IndexUnusable;
};

void check(int status) {
  if (status == MDB_MAP_FULL) {
    throw MapFull(mdb_strerror(status));
  }
  if (status != MDB_SUCCESS) {
    throw IndexUnusable(mdb_strerror(status));
  }
}

// LMDB takes pointers to non-const, and does not write through them.
MDB_val to_lmdb(ByteView bytes) { return {bytes.size(), const_cast<std::byte*>(bytes.data())}; }

ByteView from_lmdb(const MDB_val& value) {
  return {static_cast<const std::byte*>(value.mv_data), value.mv_size};
}

/// A record repeats its key, so that the checksum covers both.
ByteView checked_value(ByteView key, ByteView record, std::uint64_t file_size) {
  if (record.size() > file_size || record.size() < sizeof(Hash) + key.size() ||
      ByteReader(record).fixed<Hash>() != hash_of(record.subspan(sizeof(Hash))) ||
      !std::equal(key.begin(), key.end(), record.begin() + sizeof(Hash))) {
    throw IndexUnusable("a record fails its checksum");
  }
  return record.subspan(sizeof(Hash) + key.size());
}

std::uint64_t map_size(MDB_env* environment) {
  MDB_envinfo info{};
  check(mdb_env_info(environment, &info));
  return info.me_mapsize;
}

std::uint64_t bytes_in_use(MDB_env* environment) {
  MDB_envinfo info{};
  MDB_stat status{};
  check(mdb_env_info(environment, &info));
  check(mdb_env_stat(environment, &status));
  return (info.me_last_pgno + 1) * status.ms_psize;
}

}  // namespace

void LmdbTransaction::Close::operator()(MDB_env* environment) const noexcept {
  mdb_env_close(environment);
}

void LmdbTransaction::Close::operator()(MDB_txn* transaction) const noexcept {
  mdb_txn_abort(transaction);
}

LmdbTransaction::LmdbTransaction(const Path& path, unsigned flags, std::uint64_t spare_bytes) {
  const std::uint64_t file_size = size_if_present(path).value_or(0);
  MDB_env* environment = nullptr;
  check(mdb_env_create(&environment));
  environment_.reset(environment);
  check(mdb_env_set_mapsize(environment, round_up(file_size + spare_bytes, kMiB)));
  check(mdb_env_open(environment, path.c_str(), flags | MDB_NOSUBDIR | MDB_NOLOCK, 0666));
  // LMDB trusts its own header, and would meet SIGBUS past the end of a file cut short.
  if (file_size > 0 && bytes_in_use(environment) > file_size) {
    throw IndexUnusable("it is cut short");
  }
  MDB_txn* transaction = nullptr;
  check(mdb_txn_begin(environment, nullptr, flags & MDB_RDONLY, &transaction));
  transaction_.reset(transaction);
  check(mdb_dbi_open(transaction, nullptr, 0, &database_));
}

void LmdbTransaction::read(const Path& path,
                           const std::function<void(const LmdbTransaction&)>& work) {
  work(LmdbTransaction(path, MDB_RDONLY, 1));
}

void LmdbTransaction::write(const Path& path, const std::function<void(LmdbTransaction&)>& work) {
  for (std::uint64_t spare_bytes = kMiB;; spare_bytes *= 8) {
    try {
      LmdbTransaction transaction(path, MDB_NOMETASYNC, spare_bytes);
      work(transaction);
      check(mdb_txn_commit(transaction.transaction_.release()));
      return;
    } catch (const MapFull&) {
      continue;
    }
  }
}

std::optional<ByteView> LmdbTransaction::get(ByteView key) const {
  MDB_val wanted = to_lmdb(key);
  MDB_val record{};
  const int status = mdb_get(transaction_.get(), database_, &wanted, &record);
  if (status == MDB_NOTFOUND) {
    return std::nullopt;
  }
  check(status);
  return checked_value(key, from_lmdb(record), map_size(environment_.get()));
}

void LmdbTransaction::for_each(const std::function<void(ByteView, ByteView)>& visit) const {
  MDB_stat expected{};
  check(mdb_stat(transaction_.get(), database_, &expected));
  MDB_cursor* opened = nullptr;
  check(mdb_cursor_open(transaction_.get(), database_, &opened));
  const std::unique_ptr<MDB_cursor, decltype(&mdb_cursor_close)> cursor(opened, mdb_cursor_close);
  const std::uint64_t longest = map_size(environment_.get());
  for (std::size_t seen = 0; seen < expected.ms_entries; ++seen) {
    MDB_val key{};
    MDB_val record{};
    check(mdb_cursor_get(cursor.get(), &key, &record, MDB_NEXT));
    visit(from_lmdb(key), checked_value(from_lmdb(key), from_lmdb(record), longest));
  }
  MDB_val ignored{};
  if (mdb_cursor_get(cursor.get(), &ignored, &ignored, MDB_NEXT) != MDB_NOTFOUND) {
    throw IndexUnusable("it holds more records than it counts");
  }
}

void LmdbTransaction::put(ByteView key, ByteView value) {
  ByteWriter covered;
  covered.raw(key);
  covered.raw(value);
  ByteWriter record;
  record.fixed(hash_of(covered.bytes()));
  record.raw(covered.bytes());
  MDB_val stored_key = to_lmdb(key);
  MDB_val stored_record = to_lmdb(record.bytes());
  check(mdb_put(transaction_.get(), database_, &stored_key, &stored_record, 0));
}

void LmdbTransaction::erase(ByteView key) {
  MDB_val stored_key = to_lmdb(key);
  check(mdb_del(transaction_.get(), database_, &stored_key, nullptr));
}

}  // namespace ckptdb::engine
