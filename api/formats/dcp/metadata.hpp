#pragma once

// The .metadata file of torch.distributed.checkpoint: a pickle that lists each value, and where in
// the other files each of its chunks lies.

#include <optional>
#include <string>
#include <vector>

#include "common/blob.hpp"
#include "common/tree_builder.hpp"

namespace ckptdb::formats::dcp {

/// Bytes that hold what torch.save writes.
struct Chunk {
  std::string file;  ///< Within the folder.
  std::uint64_t offset;
  std::uint64_t length;
  bool is_compressed;  ///< With zstd.
  Slice place{};       ///< In its tensor.
};

struct Item {
  std::string key;                      ///< Flat, as DCP names it.
  std::vector<TreeBuilder::Step> path;  ///< In the state dict that was saved.
  std::optional<DType> dtype{};         ///< Nothing if it is no tensor. It then has one chunk.
  Shape shape{};
  std::vector<Chunk> chunks{};
};

/// Throws Corruption or Unsupported.
[[nodiscard]] std::vector<Item> read_metadata(const Blob& file);

}  // namespace ckptdb::formats::dcp
