#include "orbax/zarr.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "archive/checksums.hpp"
#include "archive/compression.hpp"
#include "common/tiles.hpp"
#include "orbax/json.hpp"
#include "pickle/numpy.hpp"

namespace ckptdb::formats::orbax {
namespace {

constexpr std::uint64_t kMostChunks = 16'000'000;

struct Layout {
  DType dtype;
  Shape shape;
  Shape stored;  ///< The shape that each key holds.
  Shape chunk;   ///< The same, unless a key holds a shard of several chunks, with an index.
  bool is_sharded = false;
  bool is_compressed = false;
  bool has_zero_fill;
  int version;
  std::string separator;

  [[nodiscard]] std::string key_of(const Shape& position) const {
    const std::string joined = fmt::format("{}", fmt::join(position, separator));
    return version == 2 ? (position.empty() ? "0" : joined)
                        : (position.empty() ? "c" : "c" + separator + joined);
  }
};

DType dtype_named(const std::string& name) {
  const auto numpy = pickle::NumpyType::of_code(name);
  const auto dtype = numpy && !numpy->is_big_endian ? numpy->dtype : find_dtype(name);
  if (!dtype) {
    unsupported("its dtype is {}", quote(name));
  }
  return *dtype;
}

bool is_zero(const Json& fill) {
  return fill.is_null() || fill == 0 || fill == false ||
         (fill.is_array() && std::all_of(fill.begin(), fill.end(), is_zero));
}

Layout layout_of_version_2(const Json& json) {
  const Json& compressor = json.at("compressor");
  if (json.at("order") != "C" || !json.at("filters").empty() ||
      (!compressor.is_null() && compressor.at("id") != "zstd")) {
    unsupported("it has an order, a filter or a compressor that Orbax does not use");
  }
  return {.dtype = dtype_named(json.at("dtype")),
          .shape = json.at("shape"),
          .stored = json.at("chunks"),
          .chunk = json.at("chunks"),
          .is_compressed = !compressor.is_null(),
          .has_zero_fill = is_zero(json.at("fill_value")),
          .version = 2,
          .separator = json.value("dimension_separator", ".")};
}

/// Throws Unsupported unless they are little-endian bytes, and then perhaps `second`.
bool has_codec_after_bytes(const Json& codecs, const char* second) {
  const Json& first = codecs.at(0);
  if (first.at("name") != "bytes" ||
      first.value("configuration", Json::object()).value("endian", "little") != "little" ||
      codecs.size() > 2 || (codecs.size() == 2 && codecs[1].at("name") != second)) {
    unsupported("it has a codec that Orbax does not use");
  }
  return codecs.size() == 2;
}

Layout layout_of_version_3(const Json& json) {
  const Json& keys = json.at("chunk_key_encoding");
  const Json& grid = json.at("chunk_grid");
  if (keys.at("name") != "default" || grid.at("name") != "regular") {
    unsupported("it has a grid or keys that Orbax does not use");
  }
  const Json& codecs = json.at("codecs");
  const Json* shard =
      codecs.at(0).at("name") == "sharding_indexed" ? &codecs[0].at("configuration") : nullptr;
  if (shard != nullptr && (codecs.size() > 1 || shard->value("index_location", "end") != "end" ||
                           !has_codec_after_bytes(shard->at("index_codecs"), "crc32c"))) {
    unsupported("it has shards of a kind that Orbax does not use");
  }
  const Json& stored = grid.at("configuration").at("chunk_shape");
  return {.dtype = dtype_named(json.at("data_type")),
          .shape = json.at("shape"),
          .stored = stored,
          .chunk = shard != nullptr ? shard->at("chunk_shape") : stored,
          .is_sharded = shard != nullptr,
          .is_compressed =
              has_codec_after_bytes(shard != nullptr ? shard->at("codecs") : codecs, "zstd"),
          .has_zero_fill = is_zero(json.at("fill_value")),
          .version = 3,
          .separator = keys.value("configuration", Json::object()).value("separator", "/")};
}

/// How many cells of a grid it takes to cover a shape, along each dimension.
Shape grid_of(const Shape& shape, const Shape& cell) {
  if (cell.size() != shape.size() || std::ranges::count(cell, 0U) > 0) {
    malformed("its chunks do not fit its shape");
  }
  Shape counts;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    counts.push_back(shape[dim] / cell[dim] + (shape[dim] % cell[dim] != 0 ? 1 : 0));
  }
  return counts;
}

/// In row-major order.
Shape position_in(const Shape& grid, std::uint64_t number) {
  Shape position(grid.size());
  for (std::size_t dim = grid.size(); dim-- > 0; number /= grid[dim]) {
    position[dim] = number % grid[dim];
  }
  return position;
}

/// The bytes of each of the `count` chunks under one key. A shard ends in their offsets and
/// lengths.
std::vector<std::optional<Blob>> chunks_in(const std::optional<Blob>& stored, const Layout& layout,
                                           std::uint64_t count) {
  if (!stored || !layout.is_sharded) {
    return {count, stored};
  }
  const std::uint64_t index_size = 2 * sizeof(std::uint64_t) * count;
  Cursor in(stored->part(stored->size - index_size - sizeof(std::uint32_t),
                         index_size + sizeof(std::uint32_t)));
  const std::string index = in.text(index_size);
  if (Crc32c().add(bytes_in(index)).value() != in.fixed<std::uint32_t>()) {
    malformed("it is truncated or damaged: the index of a shard fails its checksum");
  }
  std::vector<std::optional<Blob>> chunks;
  for (Cursor entries(Blob::of_text(index)); entries.left() > 0;) {
    const auto offset = entries.fixed<std::uint64_t>();
    const auto length = entries.fixed<std::uint64_t>();
    chunks.push_back(offset != UINT64_MAX ? std::optional(stored->part(offset, length))
                                          : std::nullopt);
  }
  return chunks;
}

Blob items_of(const Blob& chunk, const Layout& layout, const ReadOptions& options) {
  const std::uint64_t size = byte_size(layout.dtype, layout.chunk);
  const auto tick = [&](std::span<const std::byte> /*piece*/) { options.while_checking(); };
  if ((layout.is_compressed ? decompress(chunk, Compression::Zstd, size + 1, tick) : chunk.size) !=
      size) {
    malformed("a chunk of it is truncated, or does not have the {} bytes of its shape", size);
  }
  return layout.is_compressed ? decompressed(chunk, Compression::Zstd, size, options) : chunk;
}

Blob zeros(std::uint64_t size) {
  return {size, [](std::uint64_t /*offset*/, std::span<std::byte> out) {
            std::ranges::fill(out, std::byte{0});
          }};
}

Layout layout_of(const KeyValues& store, const std::string& name) {
  const auto old_form = store(name + "/.zarray");
  const auto file = old_form ? old_form : store(name + "/zarr.json");
  if (!file) {
    malformed("its array is missing");
  }
  const Json json = parse_json(*file);
  Layout layout = reading_json(
      [&] { return old_form ? layout_of_version_2(json) : layout_of_version_3(json); });
  if (layout.separator != "." && layout.separator != "/") {
    malformed("its keys have the separator {}", quote(layout.separator));
  }
  return layout;
}

}  // namespace

Tensor ZarrReader::read(const std::string& name) {
  const Layout layout = layout_of(store_, name);
  if (byte_size(layout.dtype, layout.shape) == 0) {
    return zeros(0).tensor_at(0, layout.dtype, layout.shape);
  }
  const Shape grid = grid_of(layout.shape, layout.stored);
  const Shape inner_grid = grid_of(layout.stored, layout.chunk);
  const std::uint64_t keys = byte_size(DType::UInt8, grid);
  const std::uint64_t chunks_for_key = byte_size(DType::UInt8, inner_grid);
  const std::uint64_t chunks = byte_size(DType::UInt8, {keys, chunks_for_key});
  const std::uint64_t chunk_bytes = byte_size(layout.dtype, layout.chunk);
  if (byte_size(DType::UInt8, {chunks_for_key, chunk_bytes}) !=
      byte_size(layout.dtype, layout.stored)) {
    malformed("its chunks do not fit its shards");
  }
  if ((chunks_ += chunks) > std::min(kMostChunks, 4096 + file_bytes_)) {
    unsupported("it has too many chunks");
  }
  check_expansion(expanded_bytes_ += byte_size(DType::UInt8, {chunks, chunk_bytes}), file_bytes_);

  std::vector<Tile> tiles;
  for (std::uint64_t key = 0; key < keys; ++key) {
    const Shape position = position_in(grid, key);
    const auto stored =
        chunks_in(store_(name + "/" + layout.key_of(position)), layout, chunks_for_key);
    for (std::uint64_t at = 0; at < chunks_for_key; ++at) {
      const Shape within = position_in(inner_grid, at);
      Slice place;
      bool is_inside = true;
      for (std::size_t dim = 0; dim < grid.size(); ++dim) {
        const std::uint64_t start =
            position[dim] * layout.stored[dim] + within[dim] * layout.chunk[dim];
        place.push_back({start, start + layout.chunk[dim]});
        is_inside = is_inside && start < layout.shape[dim];
      }
      if (is_inside && !stored[at] && (has_every_chunk_ || !layout.has_zero_fill)) {
        malformed("its chunk {} is missing", quote(layout.key_of(position)));
      }
      if (is_inside) {
        tiles.push_back({std::move(place), stored[at] ? items_of(*stored[at], layout, options_)
                                                      : zeros(chunk_bytes)});
      }
    }
  }
  return tiled_tensor(layout.dtype, layout.shape, std::move(tiles));
}

}  // namespace ckptdb::formats::orbax
