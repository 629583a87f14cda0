#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "read/page_reader.hpp"
#include "write/ledger.hpp"

namespace ckptdb::engine {

/// A page in memory, on its way to disk.
struct NewPage {
  std::string_view tensor{};
  WordForm words{};
  bool is_whole_box = false;
  ByteView bytes{};
  Page page{};  ///< Its hash and sample, as they were when first taken. It has no layers.
};

/// Stores pages and page tables for one batch of work, on one thread, and counts what they need.
/// It throws Conflict for a page whose bytes no longer have the hash that they had.
class PageWriter {
 public:
  PageWriter(const ParentPages& base, Lanes& lanes, OpenSegments& files)
      : base_(base), lanes_(lanes), reader_(files) {}

  [[nodiscard]] PageReader& reader() { return reader_; }
  [[nodiscard]] std::span<std::byte> staging(std::uint64_t size) {
    return lane().staging().take(size);
  }

  /// As a raw page, or as none if it is all zero.
  [[nodiscard]] Page write_raw(const NewPage& fresh, Caching caching);

  /// The same, or packed if that is the encoding and makes it smaller.
  [[nodiscard]] Page write_plain(const NewPage& fresh, Caching caching);

  /// As a patch on `earlier`, which ParentPages::can_keep(), if that takes at most `most_bytes`.
  /// `before` is a checked copy of `earlier`, which this may change.
  [[nodiscard]] std::optional<Page> try_patch(const NewPage& fresh, const Page& earlier,
                                              std::span<std::byte> before,
                                              std::uint64_t most_bytes);

  /// A page that ParentPages::can_keep(), with its patches moved out of any segment that is being
  /// vacated.
  [[nodiscard]] Page keep(Page page);

  /// Makes `result` the parent's `table`, which lists `pages`, if all of it can be shared as it is.
  [[nodiscard]] bool try_share_table(const PageTable& table, std::span<const Page> pages,
                                     PageTable& result);

  /// `result` is set by the time that finish() returns.
  void write_table(std::vector<Page> pages, PageTable& result);

  [[nodiscard]] BytesUsed finish();

 private:
  struct UnwrittenTable {
    PageTable* result;
    Hash digest;
    Bytes bytes;
  };

  Lane& lane();
  Layer append_patch(ByteView patch);
  void count(const Extent& extent);
  void count(std::span<const Page> pages);

  const ParentPages& base_;
  Lanes& lanes_;
  Lanes::Borrowed lane_{nullptr, {}};
  PageReader reader_;
  Buffer steady_copy_;
  std::vector<UnwrittenTable> unwritten_tables_;
  BytesUsed used_;
};

}  // namespace ckptdb::engine
