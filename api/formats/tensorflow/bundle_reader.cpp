#include <algorithm>

#include "common/gather.hpp"
#include "common/protobuf.hpp"
#include "tensorflow/bundle.hpp"
#include "tensorflow/crc32c.hpp"
#include "tensorflow/strings.hpp"

namespace ckptdb::formats::tensorflow {
namespace {

struct Part {
  Slice place;
  Blob data;
};

std::optional<Slice> overlap_of(const Slice& a, const Slice& b) {
  Slice both;
  for (std::size_t dim = 0; dim < a.size(); ++dim) {
    both.push_back({std::max(a[dim].start, b[dim].start), std::min(a[dim].stop, b[dim].stop)});
    if (both.back().start >= both.back().stop) {
      return std::nullopt;
    }
  }
  return both;
}

Tensor joined(DType dtype, const Shape& shape, const std::vector<Part>& parts) {
  const auto read = [dtype, parts](const Slice& wanted, std::span<std::byte> out) {
    for (const auto& [place, data] : parts) {
      if (const auto both = overlap_of(place, wanted)) {
        StridedRead items{item_size(dtype),
                          lengths_in(*both),
                          0,
                          row_major_steps(dtype, lengths_in(place)),
                          out.data(),
                          row_major_steps(dtype, lengths_in(wanted))};
        for (std::size_t dim = 0; dim < place.size(); ++dim) {
          items.from += ((*both)[dim].start - place[dim].start) * items.from_steps[dim];
          items.to += ((*both)[dim].start - wanted[dim].start) * items.to_steps[dim];
        }
        gather(data, items);
      }
    }
  };
  return {dtype, shape, by_slices(dtype, shape, read)};
}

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
      try {
        bundle.emplace_hint(bundle.end(), key, value_of(key, Entry::decode(message)));
      } catch (const Error& error) {
        if (error.code() == ErrorCode::Storage) {
          throw;
        }
        throw Error(error.code(), fmt::format("the tensor {}: {}", quote(key), error.what()));
      }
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
      return joined(kTensorTypes.dtype_of(entry.type), entry.shape, parts_of(key, entry));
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

  std::vector<Part> parts_of(const std::string& key, const Entry& whole) {
    constexpr std::size_t kMostSlices = 4096;
    if (whole.slices.size() > kMostSlices) {
      unsupported("it has over {} slices", kMostSlices);
    }
    std::vector<Part> parts;
    std::uint64_t covered = 0;
    for (const auto& extents : whole.slices) {
      const Slice place = place_of(extents, whole.shape);
      const auto message = index_.find(slice_key(key, extents));
      const Entry entry = Entry::decode(message != index_.end() ? message->second : "");
      if (entry.type != whole.type || entry.shape != lengths_in(place) ||
          std::ranges::any_of(parts, [&](const Part& other) {
            return overlap_of(other.place, place).has_value();
          })) {
        malformed("a slice of it is missing, or does not fit");
      }
      parts.push_back({place, numbers_of(entry)});
      covered += byte_size(DType::UInt8, entry.shape);
    }
    if (covered != byte_size(DType::UInt8, whole.shape)) {
      malformed("its slices do not cover it");
    }
    return parts;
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
