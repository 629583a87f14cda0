#pragma once

// A table of what each writer of a commit in parts wrote. The tensor table has the boxes of all the
// writers in each record, so a writer of the next commit looks here and reads only its own. The
// table repeats what the manifest says elsewhere, and no read of a snapshot needs it.

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "format/sorted_table.hpp"
#include "format/tensor_table.hpp"

namespace ckptdb::engine {

/// Each record has a name, a dtype and one box. Its writer does not know the tensor's shape.
using PartBoxes = std::vector<TensorRecord>;

void encode_part_boxes(ExtentWriter& out, const PartBoxes& boxes);
[[nodiscard]] PartBoxes decode_part_boxes(ByteReader& in, ExtentReader& extents);

/// Identifies a part by the names and offsets of its boxes, in whatever order they come.
class PartKey {
 public:
  void add(std::string_view name, const Box& box);
  [[nodiscard]] std::string text() const;

 private:
  Hash sum_{};
};

struct PartEntry {
  std::string key;
  Section section;

  [[nodiscard]] const std::string& name() const { return key; }
  [[nodiscard]] static std::vector<PartEntry> decode_block(ByteReader& in);
};

using PartTable = SortedTable<PartEntry>;

/// Appends the table, and returns its directory. Of entries with one key, one is kept.
[[nodiscard]] Section append_part_table(ByteWriter& body, std::vector<PartEntry> entries);

}  // namespace ckptdb::engine
