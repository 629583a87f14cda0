#pragma once

// Reads a tensor that a file holds in rectangular parts, as sharded checkpoints do.

#include <vector>

#include "common/blob.hpp"

namespace ckptdb::formats {

struct Tile {
  Slice place;  ///< A range for every dimension. It may reach past the end of the tensor.
  Blob data;    ///< Exactly the items of `place`, row-major.
};

/// Throws Corruption unless the tiles cover the shape exactly once.
void check_tiling(const Shape& shape, const std::vector<Tile>& tiles);

/// The tiles must cover the shape.
[[nodiscard]] Tensor tiled_tensor(DType dtype, const Shape& shape, std::vector<Tile> tiles);

}  // namespace ckptdb::formats
