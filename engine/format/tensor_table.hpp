#pragma once

// A manifest's tensor table, which is sorted by name and cut into blocks, so that finding one
// tensor does not read the rest. Elsewhere in the engine a plain "table" is a page table, and
// TableRef refers to one of a tensor's page tables.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/lazy.hpp"
#include "format/box.hpp"
#include "format/envelope.hpp"

namespace ckptdb::engine {

struct TensorRecord {
  TensorInfo info;
  std::vector<Box> boxes{};  ///< Empty for a tensor that has no items or is tied to another.

  [[nodiscard]] bool is_tied() const { return info.tied_to != info.name; }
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

[[nodiscard]] std::vector<TensorRecord> decode_tensor_block(ByteReader& in);

/// A manifest's tensors, or its attachments. find() reads the directory and a single block. Blocks
/// are kept once read, so records stay valid as long as the table. Safe for many threads.
class TensorTable {
 public:
  TensorTable(const File& file, std::uint64_t header_size, const Section& directory)
      : file_(file), header_size_(header_size), section_(directory) {}

  /// Null if no record has this name.
  [[nodiscard]] const TensorRecord* find(std::string_view name) const;

  /// The record that has the boxes of `record`: `record` itself, unless it is tied.
  [[nodiscard]] const TensorRecord& holder_of(const TensorRecord& record) const;

  /// In order of name.
  [[nodiscard]] std::vector<const TensorRecord*> all() const;

 private:
  struct Block {
    std::string first_name;
    Section section;
  };
  struct Directory {
    std::vector<Block> blocks;
    std::vector<Lazy<std::vector<TensorRecord>>> records;
  };

  [[nodiscard]] const Directory& directory() const;
  [[nodiscard]] const std::vector<TensorRecord>& records_in(std::size_t block) const;

  const File& file_;
  std::uint64_t header_size_;
  Section section_;
  Lazy<Directory> directory_;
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

  [[nodiscard]] Bytes encode_tree_of(const Value& tree) const;

  /// Sorts the records by name, and returns them.
  [[nodiscard]] std::span<const TensorRecord> sorted();

 private:
  /// Where each record would be in order of name.
  [[nodiscard]] std::vector<std::size_t> positions_by_name() const;

  std::vector<const void*> nodes_;
  std::vector<TensorRecord> records_;
};

}  // namespace ckptdb::engine
