#pragma once

// A manifest's tensor table. Elsewhere in the engine a plain "table" is a page table, and TableRef
// refers to one of a tensor's page tables.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/box.hpp"
#include "format/sorted_table.hpp"

namespace ckptdb::engine {

struct TensorRecord {
  TensorInfo info;
  std::vector<Box> boxes{};  ///< Empty for a tensor that has no items or is tied to another.

  [[nodiscard]] bool is_tied() const { return info.tied_to != info.name; }
  [[nodiscard]] const std::string& name() const { return info.name; }
  [[nodiscard]] static std::vector<TensorRecord> decode_block(ByteReader& in);
};

/// One of a tensor's page tables.
struct TableRef {
  const TensorRecord* record;
  const Box* box;
  std::uint64_t table;

  [[nodiscard]] const PageTable& listed() const { return box->tables[table]; }
  /// Null if the table is a page in the manifest.
  [[nodiscard]] const StoredTable* stored() const { return std::get_if<StoredTable>(&listed()); }
  [[nodiscard]] std::uint64_t size() const { return box->paging.table_range(table).size; }
  [[nodiscard]] std::uint64_t page_count() const { return box->paging.pages_in(table); }
  [[nodiscard]] std::uint64_t size_of(std::uint64_t page) const {
    return box->paging.page_range(table, page).size;
  }
  [[nodiscard]] bool is_whole_box() const { return box->paging.page_count() == 1; }
};

[[nodiscard]] std::vector<TableRef> tables_of(std::span<const TensorRecord* const> records);

/// Appends the records, which are sorted by name, in blocks. Returns the directory of the blocks.
[[nodiscard]] Section append_tensor_table(ByteWriter& body, std::span<const TensorRecord> records);

/// A manifest's tensors, or its attachments.
class TensorTable : public SortedTable<TensorRecord> {
 public:
  using SortedTable::SortedTable;

  /// The record that has the boxes of `record`: `record` itself, unless it is tied.
  [[nodiscard]] const TensorRecord& holder_of(const TensorRecord& record) const;
  /// The record named `root`, or else the records below that node, in order of name.
  [[nodiscard]] std::vector<const TensorRecord*> under(std::string_view root) const;
};

/// Builds a tensor table. Until their boxes have been written, the records stay in the order of the
/// tree, which is the order that they are most likely to be read in.
class TensorTableBuilder {
 public:
  /// Reserves room for `count` records, which then keep their addresses until sorted().
  explicit TensorTableBuilder(std::size_t count);

  /// `node` is the Tensor or TensorInfo that stands for the new record in the tree.
  /// Throws InvalidArgument for attributes that are past their limit.
  TensorRecord& add(const void* node, TensorInfo info);

  [[nodiscard]] Bytes encode_tree_of(const Value& tree);

  /// Sorts the records by name, and returns them.
  [[nodiscard]] std::span<const TensorRecord> sorted();

 private:
  /// Where each record would be in order of name.
  [[nodiscard]] std::vector<std::size_t>& positions_by_name();

  std::vector<const void*> nodes_;
  std::vector<TensorRecord> records_;
  std::vector<std::size_t> positions_;
};

}  // namespace ckptdb::engine
