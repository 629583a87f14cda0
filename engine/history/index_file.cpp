#include "history/index_file.hpp"

#include <algorithm>
#include <bit>

#include "core/arithmetic.hpp"
#include "format/envelope.hpp"
#include "io/folder.hpp"
#include "io/random.hpp"

namespace ckptdb::engine {
namespace {

struct TreeFields {
  std::uint64_t salt;
  std::uint64_t page_size;
  std::uint64_t last_page;
};

struct JournalRecordHeader {
  std::uint64_t size;
  Hash checksum;
};

/// Every lookup reads the journal, and replacing the file costs as much as the tree is large.
std::uint64_t longest_journal(std::uint64_t tree_bytes) {
  return std::max(16 * kKiB, tree_bytes / 32);
}

/// The checksum also covers the file's salt and the place, so sound bytes from elsewhere fail.
Hash checksum_at(std::uint64_t salt, std::uint64_t place, ByteView bytes) {
  const Hash hash = hash_of(bytes);
  return {hash.low ^ salt, hash.high ^ place};
}

template <typename Work>
decltype(auto) or_unusable(const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw IndexUnusable(error.what());
  }
}

}  // namespace

IndexFile::IndexFile(const Layout& layout) : layout_(layout) {
  or_unusable([&] {
    file_ = File::open(layout.index(), File::Access::Read);
    const Header header = read_header(*file_, FileKind::Index);
    const auto fields = ByteReader(header.fields).fixed<TreeFields>();
    expect(std::has_single_bit(fields.page_size) && fields.page_size >= kKiB &&
               fields.page_size <= 32 * kKiB && fields.last_page <= UINT32_MAX,
           "describes an impossible tree");
    salt_ = fields.salt;
    page_size_ = fields.page_size;
    last_page_ = fields.last_page;
    tree_start_ = header.size;
    journal_start_ = tree_start_ + last_page_ * (page_size_ + sizeof(Hash));
    read_journal();
  });
}

bool IndexFile::is_present(const Layout& layout) {
  constexpr std::uint64_t kLmdbMagicOffset = 16;
  constexpr std::uint32_t kLmdbMagic = 0xbeefc0de;
  const auto file = File::try_open(layout.index(), File::Access::Read);
  std::uint32_t magic = 0;
  if (file) {
    (void)file->read_up_to(kLmdbMagicOffset, std::as_writable_bytes(std::span(&magic, 1)));
  }
  return file && magic != kLmdbMagic;
}

void IndexFile::read_journal() {
  const std::uint64_t size = file_->size();
  expect(size >= journal_start_, "is cut short");
  journal_ = file_->read_bytes(journal_start_,
                               std::min(size - journal_start_, longest_journal(journal_start_)));
  std::uint64_t end = 0;
  while (journal_.size() - end >= sizeof(JournalRecordHeader)) {
    const auto header = ByteReader(ByteView(journal_).subspan(end)).fixed<JournalRecordHeader>();
    const ByteView rest = ByteView(journal_).subspan(end + sizeof header);
    if (header.size > rest.size() ||
        header.checksum != checksum_at(salt_, journal_start_ + end, rest.first(header.size))) {
      break;
    }
    ByteReader in(rest.first(header.size));
    in.each([&] {
      changes_.push_back({in.blob(), in.flag() ? std::optional(in.blob()) : std::nullopt});
    });
    end += sizeof header + header.size;
  }
  ends_cleanly_ = journal_start_ + end == size;
}

Bytes IndexFile::read_page(std::uint64_t number) const {
  const std::uint64_t stride = page_size_ + sizeof(Hash);
  Bytes page = file_->read_bytes(tree_start_ + (number - LmdbPages::kMetaPage) * stride, stride);
  const auto checksum = ByteReader(ByteView(page).last(sizeof(Hash))).fixed<Hash>();
  page.resize(page_size_);
  expect(checksum == checksum_at(salt_, number, page), "fails its checksum");
  return page;
}

LmdbReader& IndexFile::tree() const {
  if (!tree_) {
    tree_ = std::make_unique<LmdbReader>(last_page_,
                                         [this](std::uint64_t page) { return read_page(page); });
  }
  return *tree_;
}

std::optional<ByteView> IndexFile::get(ByteView key) const {
  const auto latest = std::find_if(changes_.rbegin(), changes_.rend(), [&](const Change& change) {
    return std::ranges::equal(change.key, key);
  });
  return latest != changes_.rend() ? latest->value : or_unusable([&] { return tree().get(key); });
}

IndexRecords IndexFile::starting_with(ByteView prefix) const {
  IndexRecords records = or_unusable([&] { return tree().starting_with(prefix); });
  for (const auto& [key, value] : changes_) {
    if (value && has_prefix(key, prefix)) {
      records[{key.begin(), key.end()}].assign(value->begin(), value->end());
    } else {
      records.erase({key.begin(), key.end()});
    }
  }
  return records;
}

void IndexFile::commit(const IndexChanges& changes) const {
  if (or_unusable([&] { return try_append(changes); })) {
    return;
  }
  IndexRecords records = starting_with({});
  for (const auto& [key, value] : changes) {
    if (value) {
      records[key] = *value;
    } else {
      records.erase(key);
    }
  }
  replace(layout_, records);
}

bool IndexFile::try_append(const IndexChanges& changes) const {
  ByteWriter body;
  body.list(changes, [&](const auto& change) {
    body.blob(change.first);
    body.varint(change.second ? 1 : 0);
    if (change.second) {
      body.blob(*change.second);
    }
  });
  const std::uint64_t end = journal_start_ + journal_.size();
  ByteWriter record;
  record.fixed(JournalRecordHeader{body.size(), checksum_at(salt_, end, body.bytes())});
  record.raw(body.bytes());
  // A copy that was made with hard links is another store, and must not see this store's commits.
  if (!ends_cleanly_ || journal_.size() + record.size() > longest_journal(journal_start_) ||
      file_->link_count() != 1) {
    return false;
  }
  File::open(layout_.index(), File::Access::Update).write(end, record.bytes());
  return true;
}

void IndexFile::replace(const Layout& layout, const IndexRecords& records) {
  or_unusable([&] {
    TreeFields fields{random_number(), 0, 0};
    ByteWriter pages;
    build_lmdb_tree(records, [&](ByteView page) {
      fields.page_size = page.size();
      pages.raw(page);
      pages.fixed(checksum_at(fields.salt, ++fields.last_page, page));
    });
    const Bytes header = encode_header(FileKind::Index, std::as_bytes(std::span(&fields, 1)));
    write_file(layout.new_index(), {header, pages.bytes()}, layout.permissions());
    rename_over(layout.new_index(), layout.index());
  });
}

}  // namespace ckptdb::engine
