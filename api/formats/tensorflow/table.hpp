#pragma once

// Reads and writes TensorFlow's .index file, which is a LevelDB table. Reading checks each block's
// checksum and the order of the keys.

#include <map>
#include <string>

#include "common/blob.hpp"

namespace ckptdb::formats::tensorflow {

using Table = std::map<std::string, std::string>;

[[nodiscard]] bool ends_as_table(const Blob& file);
/// Throws Corruption.
[[nodiscard]] Table read_table(const Blob& file);
/// Adds the entries of a block that has passed its checksum. Their keys must follow those of
/// `table`.
void decode_block(std::string block, Table& table);
[[nodiscard]] std::string encode_table(const Table& table);

}  // namespace ckptdb::formats::tensorflow
