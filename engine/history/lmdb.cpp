#include "history/lmdb.hpp"

#include <lmdb.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/fail.hpp"

namespace ckptdb::engine {
namespace {

// These structs mirror the records of LMDB 0.9 on a 64-bit processor.

struct LmdbPageHeader {
  std::uint64_t number;
  std::uint16_t unused;
  std::uint16_t kind;
  std::uint16_t end_of_offsets;
  std::uint16_t start_of_nodes;
};

struct LmdbTree {
  std::uint32_t page_size;  ///< Only in the tree of free pages.
  std::uint16_t flags;
  std::uint16_t height;
  std::array<std::uint64_t, 4> counts;
  std::uint64_t root;
};

struct LmdbMeta {
  LmdbPageHeader header;
  std::array<std::uint64_t, 3> magic_and_map;
  LmdbTree free_pages;
  LmdbTree records;
  std::uint64_t last_page;
};

struct LmdbNodeHeader {
  std::uint32_t value_size;  ///< In a branch, the low half of the child's number.
  std::uint16_t flags;       ///< In a branch, the rest of that number.
  std::uint16_t key_size;
};

constexpr std::uint16_t kBranchPage = 1;
constexpr std::uint16_t kLeafPage = 2;
constexpr std::uint16_t kValueIsElsewhere = 1;
constexpr std::uint64_t kTallestTree = 16;

struct LmdbNode {
  ByteView key;
  std::optional<std::uint64_t> page;  ///< The child page, or the first page of a large value.
  std::uint64_t value_size;
};

LmdbNode read_node(ByteView page, std::uint64_t offset, bool is_leaf) {
  expect(offset % 2 == 0 && offset < page.size(), "has a node outside its page");
  ByteReader in(page.subspan(offset));
  const auto header = in.fixed<LmdbNodeHeader>();
  LmdbNode node{in.raw(header.key_size), std::nullopt, header.value_size};
  if (!is_leaf) {
    node.page = std::uint64_t{header.flags} << 32U | header.value_size;
  } else if (header.flags == kValueIsElsewhere) {
    node.page = in.fixed<std::uint64_t>();
  } else {
    expect(header.flags == 0, "has a node of no known kind");
    (void)in.raw(header.value_size);
  }
  return node;
}

std::vector<LmdbNode> read_nodes(ByteView page, bool is_leaf) {
  ByteReader in(page);
  const auto header = in.fixed<LmdbPageHeader>();
  expect(header.kind == (is_leaf ? kLeafPage : kBranchPage), "has a page of the wrong kind");
  const std::uint64_t fewest = is_leaf ? 1 : 2;
  expect(header.end_of_offsets % 2 == 0 && header.end_of_offsets >= sizeof header + 2 * fewest,
         "has a page with too few nodes");
  std::vector<LmdbNode> nodes((header.end_of_offsets - sizeof header) / 2);
  for (LmdbNode& node : nodes) {
    node = read_node(page, in.fixed<std::uint16_t>(), is_leaf);
  }
  return nodes;
}

}  // namespace

bool KeyOrder::operator()(ByteView first, ByteView second) const {
  const auto text = [](ByteView key) {
    return std::string_view(reinterpret_cast<const char*>(key.data()), key.size());
  };
  return text(first) < text(second);
}

bool has_prefix(ByteView key, ByteView prefix) {
  return key.size() >= prefix.size() && std::ranges::equal(key.first(prefix.size()), prefix);
}

LmdbPages::LmdbPages(std::uint64_t last_page, ReadPage read)
    : last_page_(last_page), read_(std::move(read)) {
  const Bytes page = read_(kMetaPage);
  const auto meta = ByteReader(page).fixed<LmdbMeta>();
  page_size_ = page.size();
  root_ = meta.records.root;
  height_ = meta.records.height;
  expect(meta.free_pages.page_size == page_size_ && meta.last_page == last_page_ &&
             meta.records.flags == 0 && height_ >= 1 && height_ <= kTallestTree,
         "describes an impossible tree");
  file_.resize(size());
  file_.write(0, page);
  file_.write(page_size_, page);
}

void LmdbPages::walk(const Wanted& wanted) {
  claimed_.clear();
  load({root_, height_}, wanted);
}

void LmdbPages::load(const Subtree& tree, const Wanted& wanted) {
  const KeyOrder sorts_before;
  claim(tree.root);
  const bool is_leaf = tree.height == 1;
  const Bytes page = read_(tree.root);
  std::vector<LmdbNode> nodes = read_nodes(page, is_leaf);
  // A branch leaves its first key out. With keys out of order, LMDB could take another path.
  nodes[0].key = is_leaf ? nodes[0].key : tree.lowest;
  expect(!sorts_before(nodes[0].key, tree.lowest) &&
             (!tree.end || sorts_before(nodes.back().key, *tree.end)) &&
             std::ranges::adjacent_find(nodes, std::not_fn(sorts_before), &LmdbNode::key) ==
                 nodes.end(),
         "has keys out of order");
  file_.write(tree.root * page_size_, page);

  auto node = std::ranges::upper_bound(nodes.begin() + 1, nodes.end(), wanted.key, sorts_before,
                                       &LmdbNode::key) -
              1;
  for (bool goes_on = true; goes_on && node != nodes.end(); ++node) {
    if (!is_leaf) {
      const auto end = node + 1 != nodes.end() ? std::optional((node + 1)->key) : tree.end;
      load({*node->page, tree.height - 1, node->key, end}, wanted);
    } else if (node->page && has_prefix(node->key, wanted.key)) {
      load_value(*node->page, node->value_size);
    }
    goes_on = wanted.is_prefix &&
              (sorts_before(node->key, wanted.key) || has_prefix(node->key, wanted.key));
  }
}

void LmdbPages::load_value(std::uint64_t first, std::uint64_t size) {
  for (std::uint64_t at = 0; at < divide_up(sizeof(LmdbPageHeader) + size, page_size_); ++at) {
    claim(first + at);
    file_.write((first + at) * page_size_, read_(first + at));
  }
}

void LmdbPages::claim(std::uint64_t number) {
  expect(number > kMetaPage && number <= last_page_ && claimed_.insert(number).second,
         "points to a page that it cannot have");
}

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

/// A map size for `records`, as pages are at least half full. Unused pages take no memory.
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
  pages_.load_key(key);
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
  pages_.load_prefix(prefix);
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
