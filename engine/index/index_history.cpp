#include "index/index_history.hpp"

#include <algorithm>
#include <utility>

#include "format/summary.hpp"
#include "io/folder.hpp"

namespace ckptdb::engine {
namespace {

enum class Record : std::uint8_t { Stamp = 'i', Ref = 'r', Snapshot = 's' };

template <Plain Suffix>
Bytes key_of(Record record, const Suffix& suffix) {
  ByteWriter key;
  key.fixed(record);
  key.fixed(suffix);
  return key.take();
}

Bytes stamp_key() { return key_of(Record::Stamp, kFormatVersion); }

// Hashed, because LMDB keys hold 1 to 511 bytes and names may be longer.
Bytes ref_key(std::string_view name) { return key_of(Record::Ref, hash_of(bytes_of(name))); }

// Big-endian, so that keys sort in commit order.
Bytes snapshot_key(SnapshotId id) { return key_of(Record::Snapshot, __builtin_bswap64(id)); }

bool is_key_of(Record record, ByteView key) {
  return !key.empty() && key[0] == static_cast<std::byte>(record);
}

template <typename Decode>
auto decode(ByteView value, const Decode& read) {
  try {
    ByteReader in(value);
    return read(in);
  } catch (const Error& error) {
    throw IndexUnusable(error.what());
  }
}

HistoryEntry decode_entry(ByteReader& in) {
  HistoryEntry entry{decode_summary(in), in.varint(), in.flag()};
  entry.info.id = in.varint();
  return entry;
}

void put_entry(LmdbTransaction& transaction, const HistoryEntry& entry) {
  ByteWriter out;
  encode_summary(out, entry.info);
  out.varint(entry.generation);
  out.varint(entry.is_described ? 1 : 0);
  out.varint(entry.info.id);
  transaction.put(snapshot_key(entry.info.id), out.bytes());
}

void put_ref(LmdbTransaction& transaction, std::string_view name, const RefTarget& target) {
  ByteWriter out;
  encode_ref(out, name, target);
  transaction.put(ref_key(name), out.bytes());
}

void put_stamp(LmdbTransaction& transaction, const IndexStamp& stamp) {
  transaction.put(stamp_key(), std::as_bytes(std::span(&stamp, 1)));
}

IndexStamp read_stamp(const LmdbTransaction& transaction) {
  const auto value = transaction.get(stamp_key());
  if (!value) {
    throw IndexUnusable("it does not say what it is an index of");
  }
  return decode(*value, [](ByteReader& in) { return in.fixed<IndexStamp>(); });
}

}  // namespace

IndexHistory::IndexHistory(const LmdbTransaction& transaction)
    : transaction_(transaction), stamp_(read_stamp(transaction)) {}

bool IndexHistory::is_current(const Layout& layout, const CatalogFile& catalog) const {
  return stamp_.catalog == catalog.fingerprint() &&
         !size_if_present(layout.manifest({next_id(), 0}));
}

std::optional<RefTarget> IndexHistory::find_ref(std::string_view name) const {
  const auto value = transaction_.get(ref_key(name));
  return value ? std::optional(decode(*value, decode_ref).second) : std::nullopt;
}

std::optional<HistoryEntry> IndexHistory::find_snapshot(SnapshotId id) const {
  const auto value = transaction_.get(snapshot_key(id));
  return value ? std::optional(decode(*value, decode_entry)) : std::nullopt;
}

Refs IndexHistory::refs() const {
  Refs refs;
  transaction_.for_each([&](ByteView key, ByteView value) {
    if (is_key_of(Record::Ref, key)) {
      refs.insert(decode(value, decode_ref));
    }
  });
  return refs;
}

std::vector<HistoryEntry> IndexHistory::snapshots() const {
  std::vector<HistoryEntry> entries;
  transaction_.for_each([&](ByteView key, ByteView value) {
    if (is_key_of(Record::Snapshot, key)) {
      entries.push_back(decode(value, decode_entry));
    }
  });
  return entries;
}

void index_commit(LmdbTransaction& transaction, const SnapshotInfo& info, bool moves_branch,
                  const Hash& catalog) {
  const IndexHistory index(transaction);
  for (const std::string& tag : info.tags) {
    const auto previous = index.find_ref(tag);
    if (auto holder = previous ? index.find_snapshot(previous->snapshot) : std::nullopt) {
      std::erase(holder->info.tags, tag);
      put_entry(transaction, *holder);
    }
    put_ref(transaction, tag, {RefKind::Tag, info.id});
  }
  if (moves_branch) {
    put_ref(transaction, info.branch, {RefKind::Branch, info.id});
  }
  put_entry(transaction, {.info = info});
  put_stamp(transaction, {catalog, info.id + 1});
}

void index_difference(LmdbTransaction& transaction, const FileHistory& before,
                      const FileHistory& after, const Hash& catalog) {
  for (const auto& ref : before.catalog().refs) {
    if (!after.find_ref(ref.first)) {
      transaction.erase(ref_key(ref.first));
    }
  }
  for (const auto& [name, target] : after.catalog().refs) {
    if (before.find_ref(name) != target) {
      put_ref(transaction, name, target);
    }
  }
  const auto& earlier = before.catalog().snapshots;
  for (const auto& entry : earlier) {
    if (!after.catalog().snapshots.contains(entry.first)) {
      transaction.erase(snapshot_key(entry.first));
    }
  }
  for (const auto& [id, listed] : after.catalog().snapshots) {
    const auto was = earlier.find(id);
    if (was == earlier.end() || was->second != listed || before.tags_of(id) != after.tags_of(id)) {
      put_entry(transaction, after.describe(id, listed));
    }
  }
  put_stamp(transaction, {catalog, after.next_id()});
}

}  // namespace ckptdb::engine
