#include <algorithm>

#include "archive/checksums.hpp"
#include "common/gather.hpp"
#include "common/protobuf.hpp"
#include "common/tiles.hpp"
#include "tensorflow/bundle.hpp"
#include "tensorflow/strings.hpp"

namespace ckptdb::formats::tensorflow {
namespace {

Slice place_of(std::span<const Entry::Extent> extents, const Shape& shape) {
  Slice place;
  for (std::size_t dim = 0; dim < std::min(shape.size(), extents.size()); ++dim) {
    const auto start = static_cast<std::uint64_t>(extents[dim].start);
    const auto length =
        extents[dim].length == -1 ? shape[dim] : static_cast<std::uint64_t>(extents[dim].length);
    if (start <= shape[dim] && length <= shape[dim] - start) {
      place.push_back({start, start + length});
    }
  }
  if (place.size() != shape.size() || extents.size() != shape.size()) {
    malformed("a slice of it lies outside its shape");
  }
  return place;
}

class BundleReader {
 public:
  BundleReader(const Table& index, const Path& prefix) : index_(index), prefix_(prefix) {
    if (!index.contains("")) {
      malformed("it has no header");
    }
    const ProtoMessage header(index.at(""));
    if (header.integer(2) != 0) {
      unsupported("it was written on a big-endian machine");
    }
    shard_count_ = static_cast<std::uint64_t>(header.integer(1));
  }

  Bundle read() {
    Bundle bundle;
    for (const auto& [key, message] : index_) {
      if (key.empty() || key[0] == '\0') {
        continue;  // The header, or a slice.
      }
      const std::string& name = key;
      const std::string& encoded = message;
      bundle.emplace_hint(bundle.end(), key,
                          about_part(key, [&] { return value_of(name, Entry::decode(encoded)); }));
    }
    return bundle;
  }

 private:
  struct Shard {
    Blob file;
    std::uint64_t bytes_claimed = 0;
  };

  Value value_of(const std::string& key, const Entry& entry) {
    if (!entry.slices.empty()) {
      return tiled_tensor(kTensorTypes.dtype_of(entry.type), entry.shape, tiles_of(key, entry));
    }
    if (entry.type == kStringType || entry.type == kVariantType) {
      return decode_strings(entry, data_of(entry));
    }
    return numbers_of(entry).tensor_at(0, kTensorTypes.dtype_of(entry.type), entry.shape);
  }

  Blob data_of(const Entry& entry) {
    if (entry.shard >= shard_count_) {
      malformed("it lies in shard {} of {}", entry.shard, shard_count_);
    }
    const Path path = shard_of(prefix_, entry.shard, shard_count_);
    if (!shards_.contains(entry.shard)) {
      shards_[entry.shard] = {Blob::of_file(path)};
    }
    Shard& shard = shards_.at(entry.shard);
    return about_file(path.filename(), "its data", [&] {
      Blob data = shard.file.part(entry.offset, entry.size);
      if ((shard.bytes_claimed += entry.size) > shard.file.size) {
        malformed("its tensors overlap");
      }
      return data;
    });
  }

  Blob numbers_of(const Entry& entry) {
    if (const std::uint64_t size = byte_size(kTensorTypes.dtype_of(entry.type), entry.shape);
        size != entry.size) {
      malformed("its shape takes {} bytes, and it has {}", size, entry.size);
    }
    Blob data = data_of(entry);
    Crc32c crc;
    data.stream([&](std::span<const std::byte> piece) { crc.add(piece); });
    if (crc.masked() != entry.checksum) {
      malformed("it fails its checksum in {}",
                quote(shard_of(prefix_, entry.shard, shard_count_).filename().native()));
    }
    return data;
  }

  std::vector<Tile> tiles_of(const std::string& key, const Entry& whole) {
    constexpr std::size_t kMostSlices = 4096;
    if (whole.slices.size() > kMostSlices) {
      unsupported("it has over {} slices", kMostSlices);
    }
    std::vector<Tile> tiles;
    for (const auto& extents : whole.slices) {
      const Slice place = place_of(extents, whole.shape);
      const auto message = index_.find(slice_key(key, extents));
      const Entry entry = Entry::decode(message != index_.end() ? message->second : "");
      if (entry.type != whole.type || entry.shape != lengths_in(place)) {
        malformed("a slice of it is missing, or does not fit");
      }
      tiles.push_back({place, numbers_of(entry)});
    }
    check_tiling(whole.shape, tiles);
    return tiles;
  }

  const Table& index_;
  const Path& prefix_;
  std::uint64_t shard_count_ = 0;
  std::map<std::uint64_t, Shard> shards_;
};

}  // namespace

Path shard_of(const Path& prefix, std::uint64_t shard, std::uint64_t count) {
  return with_suffix(prefix, fmt::format(".data-{:05}-of-{:05}", shard, count));
}

Bundle read_bundle(const Table& index, const Path& prefix) {
  return BundleReader(index, prefix).read();
}

}  // namespace ckptdb::formats::tensorflow
