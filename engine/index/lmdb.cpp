#include "index/lmdb.hpp"

#include <lmdb.h>

#include <utility>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"

namespace ckptdb::engine {
namespace {

void check(int status) {
  if (status != MDB_SUCCESS) {
    fail(ErrorCode::Corruption, "LMDB says: {}", mdb_strerror(status));
  }
}

// LMDB takes pointers to non-const, and does not write through them.
MDB_val to_lmdb(ByteView bytes) { return {bytes.size(), const_cast<std::byte*>(bytes.data())}; }

ByteView from_lmdb(const MDB_val& value) {
  return {static_cast<const std::byte*>(value.mv_data), value.mv_size};
}

Bytes copy_from_lmdb(const MDB_val& value) {
  return {from_lmdb(value).begin(), from_lmdb(value).end()};
}

/// Pages are at least half full. Only those that are used take memory.
std::uint64_t room_for(const IndexRecords& records) {
  constexpr std::uint64_t kNodeBytes = 32;
  std::uint64_t bytes = kMiB;
  for (const auto& [key, value] : records) {
    bytes += 3 * (key.size() + value.size() + kNodeBytes);
  }
  return round_up(bytes, kMiB);
}

}  // namespace

void LmdbTransaction::Close::operator()(MDB_env* environment) const noexcept {
  mdb_env_close(environment);
}

void LmdbTransaction::Close::operator()(MDB_txn* transaction) const noexcept {
  mdb_txn_abort(transaction);
}

LmdbTransaction::LmdbTransaction(const MemoryFile& file, unsigned flags, std::uint64_t map_size) {
  MDB_env* environment = nullptr;
  check(mdb_env_create(&environment));
  environment_.reset(environment);
  check(mdb_env_set_mapsize(environment, map_size));
  check(mdb_env_open(environment, file.path().c_str(), flags | MDB_NOSUBDIR | MDB_NOLOCK, 0600));
  MDB_txn* transaction = nullptr;
  check(mdb_txn_begin(environment, nullptr, flags & MDB_RDONLY, &transaction));
  transaction_.reset(transaction);
  check(mdb_dbi_open(transaction, nullptr, 0, &database_));
}

void LmdbTransaction::commit() { check(mdb_txn_commit(transaction_.release())); }

void build_lmdb_tree(const IndexRecords& records, const std::function<void(ByteView)>& take) {
  const MemoryFile file;
  LmdbTransaction transaction(file, MDB_NOSYNC, room_for(records));
  for (const auto& record : records) {
    MDB_val key = to_lmdb(record.first);
    MDB_val value = to_lmdb(record.second);
    check(mdb_put(transaction.get(), transaction.database(), &key, &value, MDB_APPEND));
  }
  transaction.commit();

  MDB_envinfo info{};
  MDB_stat status{};
  check(mdb_env_info(transaction.environment(), &info));
  check(mdb_env_stat(transaction.environment(), &status));
  Bytes page(status.ms_psize);
  for (std::uint64_t number = LmdbPages::kMetaPage; number <= info.me_last_pgno; ++number) {
    file.read(number * page.size(), page);
    take(page);
  }
}

LmdbReader::LmdbReader(std::uint64_t last_page, LmdbPages::ReadPage read)
    : pages_(last_page, std::move(read)), transaction_(pages_.file(), MDB_RDONLY, pages_.size()) {}

std::optional<ByteView> LmdbReader::get(ByteView key) {
  pages_.bring_in_key(key);
  MDB_val wanted = to_lmdb(key);
  MDB_val value{};
  const int status = mdb_get(transaction_.get(), transaction_.database(), &wanted, &value);
  if (status == MDB_NOTFOUND) {
    return std::nullopt;
  }
  check(status);
  return from_lmdb(value);
}

IndexRecords LmdbReader::starting_with(ByteView prefix) {
  pages_.bring_in_prefix(prefix);
  MDB_cursor* opened = nullptr;
  check(mdb_cursor_open(transaction_.get(), transaction_.database(), &opened));
  const std::unique_ptr<MDB_cursor, decltype(&mdb_cursor_close)> cursor(opened, mdb_cursor_close);
  IndexRecords records;
  MDB_val key = to_lmdb(prefix);
  MDB_val value{};
  int status = mdb_cursor_get(opened, &key, &value, prefix.empty() ? MDB_FIRST : MDB_SET_RANGE);
  while (status != MDB_NOTFOUND) {
    check(status);
    if (!has_prefix(from_lmdb(key), prefix)) {
      break;
    }
    records.emplace_hint(records.end(), copy_from_lmdb(key), copy_from_lmdb(value));
    status = mdb_cursor_get(opened, &key, &value, MDB_NEXT);
  }
  return records;
}

}  // namespace ckptdb::engine
