#include "common/tiles.hpp"

#include <algorithm>
#include <set>

#include "common/gather.hpp"

namespace ckptdb::formats {
namespace {

std::optional<Slice> overlap_of(const Slice& a, const Slice& b) {
  for (std::size_t dim = 0; dim < a.size(); ++dim) {
    if (std::max(a[dim].start, b[dim].start) >= std::min(a[dim].stop, b[dim].stop)) {
      return std::nullopt;
    }
  }
  Slice both;
  for (std::size_t dim = 0; dim < a.size(); ++dim) {
    both.push_back({std::max(a[dim].start, b[dim].start), std::min(a[dim].stop, b[dim].stop)});
  }
  return both;
}

/// The tiles in order along the dimension that is cut most, so that a search looks at few of them.
class SortedTiles {
 public:
  /// The tiles have at least one dimension.
  SortedTiles(std::size_t rank, std::vector<Tile> tiles) : tiles_(std::move(tiles)) {
    std::size_t most_cuts = 0;
    for (std::size_t dim = 0; dim < rank; ++dim) {
      std::set<std::uint64_t> starts;
      for (const Tile& tile : tiles_) {
        starts.insert(tile.place[dim].start);
      }
      if (starts.size() > most_cuts) {
        most_cuts = starts.size();
        dim_ = dim;
      }
    }
    std::ranges::sort(tiles_, {}, [&](const Tile& tile) { return tile.place[dim_].start; });
    for (const Tile& tile : tiles_) {
      longest_ = std::max(longest_, tile.place[dim_].stop - tile.place[dim_].start);
    }
  }

  /// Includes every tile that overlaps the slice.
  [[nodiscard]] std::span<const Tile> near(const Slice& slice) const {
    const auto start_of = [&](const Tile& tile) { return tile.place[dim_].start; };
    const std::uint64_t earliest = std::max(slice[dim_].start + 1, longest_) - longest_;
    const auto first = std::ranges::lower_bound(tiles_, earliest, {}, start_of);
    return {first, std::ranges::lower_bound(first, tiles_.end(), slice[dim_].stop, {}, start_of)};
  }

 private:
  std::vector<Tile> tiles_;
  std::size_t dim_ = 0;
  std::uint64_t longest_ = 0;
};

void copy_overlap(DType dtype, const Tile& tile, const Slice& wanted, std::span<std::byte> out) {
  const auto both = overlap_of(tile.place, wanted);
  if (!both) {
    return;
  }
  StridedRead items{item_size(dtype),
                    lengths_in(*both),
                    0,
                    row_major_steps(dtype, lengths_in(tile.place)),
                    out.data(),
                    row_major_steps(dtype, lengths_in(wanted))};
  for (std::size_t dim = 0; dim < wanted.size(); ++dim) {
    items.from += ((*both)[dim].start - tile.place[dim].start) * items.from_steps[dim];
    items.to += ((*both)[dim].start - wanted[dim].start) * items.to_steps[dim];
  }
  gather(tile.data, items);
}

}  // namespace

void check_tiling(const Shape& shape, const std::vector<Tile>& tiles) {
  constexpr std::size_t kMostSideBySide = 4096;
  std::uint64_t uncovered = byte_size(DType::UInt8, shape);
  for (const Tile& tile : tiles) {
    const auto is_within = [](const Range& range, std::uint64_t length) {
      return range.start <= range.stop && range.stop <= length;
    };
    if (!std::ranges::equal(tile.place, shape, is_within)) {
      malformed("a slice of it lies outside its shape");
    }
    const std::uint64_t items = byte_size(DType::UInt8, lengths_in(tile.place));
    if (items > uncovered) {
      malformed("its slices overlap");
    }
    uncovered -= items;
  }
  if (uncovered > 0) {
    malformed("its slices do not cover it");
  }
  if (tiles.size() <= 1) {
    return;
  }
  const SortedTiles sorted(shape.size(), tiles);
  for (const Tile& tile : tiles) {
    const auto near = sorted.near(tile.place);
    if (near.size() > kMostSideBySide) {
      unsupported("it has over {} slices side by side", kMostSideBySide);
    }
    if (std::ranges::count_if(near, [&](const Tile& other) {
          return overlap_of(tile.place, other.place).has_value();
        }) > 1) {
      malformed("its slices overlap");
    }
  }
}

Tensor tiled_tensor(DType dtype, const Shape& shape, std::vector<Tile> tiles) {
  if (tiles.size() == 1 && lengths_in(tiles[0].place) == shape) {
    return tiles[0].data.tensor_at(0, dtype, shape);
  }
  const auto sorted = std::make_shared<const SortedTiles>(shape.size(), std::move(tiles));
  const auto read = [dtype, sorted](const Slice& wanted, std::span<std::byte> out) {
    for (const Tile& tile : sorted->near(wanted)) {
      copy_overlap(dtype, tile, wanted, out);
    }
  };
  return {dtype, shape, by_slices(dtype, shape, read)};
}

}  // namespace ckptdb::formats
