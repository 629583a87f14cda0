#pragma once

#include <cstdint>
#include <span>

#include "write/box_writer.hpp"
#include "write/page_writer.hpp"

// What becomes of each page of a table: shared, patched or written whole.
namespace ckptdb::engine {

/// One page table's worth of one box.
struct TableJob {
  const BoxToWrite* target;
  std::uint64_t table;

  [[nodiscard]] const Paging& paging() const { return target->box->paging; }
  [[nodiscard]] ByteRange range() const { return paging().table_range(table); }
  [[nodiscard]] PageTable& result() const { return target->box->tables[table]; }

  /// For an edit: one for each page, or none if the box has none.
  [[nodiscard]] std::span<const PageChange> changes() const;
  /// The bytes that the job is likely to go through.
  [[nodiscard]] std::uint64_t cost() const;

  /// `bytes` are one of its pages.
  [[nodiscard]] NewPage describe(ByteView bytes, const Hash& hash) const;
  /// As room_for_patch(), and none if `base` allows no patch on `earlier`.
  [[nodiscard]] std::uint64_t room_for_patch(const ParentPages& base, const Page& earlier,
                                             std::uint64_t page) const;
};

struct TableWriter {
  const WriteSettings& settings;
  Ledger& ledger;
  PageWriter& pages;
  Scrubber& scrubber;
};

/// From a source, every page of which is hashed. Damage to the parent only makes it write more.
void write_saved_table(const TableJob& job, const TableWriter& out);

/// From an edit, whose memory shows the parent's pages wherever it has not been written. So each
/// page that it builds on is checked, or damage would get a new checksum.
void write_edited_table(const TableJob& job, const TableWriter& out);

}  // namespace ckptdb::engine
