#include "orbax/key_values.hpp"

#include <map>
#include <memory>

#include "archive/checksums.hpp"
#include "archive/compression.hpp"
#include "common/folder_listing.hpp"

namespace ckptdb::formats::orbax {
namespace {

using namespace std::string_view_literals;
using Numbers = std::vector<std::uint64_t>;

constexpr auto kManifestMagic = "\x0c\xdb\x3a\x2a"sv;
constexpr auto kNodeMagic = "\x0c\xdb\x20\xde"sv;
/// Orbax lets a node grow to 100 MB.
constexpr std::uint64_t kLargestNode = 256U << 20U;
/// Of all the nodes and keys, which are held in memory.
constexpr std::uint64_t kLargestTree = 2ULL << 30U;
constexpr std::uint64_t kLongestKey = 2 * limits::kNameBytes;
constexpr std::uint64_t kBytesForEntry = 128;

class TreeReader {
 public:
  explicit TreeReader(const KeyValues& files) : files_(files) {}

  std::map<std::string, Blob> read() {
    Cursor in(body_of(file_named(std::string(kManifest)), kManifestMagic));
    in.skip(16);  // The database's id.
    if (in.varint() != 0) {
      unsupported("its manifest is of the numbered kind");
    }
    (void)numbers(in, 2);  // The limits on values and nodes.
    in.skip(1);            // The arity of the tree of versions.
    if (in.varint() != 0) {
      in.skip(sizeof(std::int32_t));  // The level of compression.
    }
    const std::vector<DataFile> files = read_data_files(in, "");
    const std::uint64_t versions = in.varint();
    (void)numbers(in, versions);
    const std::string heights = in.text(versions);
    const std::vector<Location> roots = read_locations(in, files, versions);
    if (!roots.empty() && numbers(in, versions).back() > 0) {
      read_node(roots.back(), static_cast<std::uint8_t>(heights.back()), "");
    }
    return std::move(values_);
  }

 private:
  struct DataFile {
    std::string
        base;  ///< The start of the path, which is also that of the files that its nodes name.
    std::string path;
  };
  struct Location {
    const DataFile* file;
    std::uint64_t offset;
    std::uint64_t length;
  };

  void charge(std::uint64_t bytes) {
    if ((held_bytes_ += std::min(bytes, kLargestTree + 1)) >
        std::min(kLargestTree, (16U << 20U) + 1024 * file_bytes_)) {
      unsupported("its index takes over {} bytes", held_bytes_ - bytes);
    }
  }

  Blob file_named(const std::string& path) {
    if (!opened_.contains(path)) {
      const auto file = files_(path);
      if (!file) {
        malformed("its file {} is missing", quote(path));
      }
      opened_.emplace(path, *file);
      file_bytes_ += file->size;
    }
    return opened_.at(path);
  }

  Blob bytes_at(const Location& location) {
    const Blob file = file_named(location.file->path);
    return about_part(location.file->path,
                      [&] { return file.part(location.offset, location.length); });
  }

  /// A manifest or a node has a header, a body that may be compressed, and a checksum.
  Blob body_of(const Blob& stored, std::string_view magic) {
    const Blob whole = Blob::of_text(stored.text(kLargestNode));
    charge(whole.size);
    Cursor in(whole);
    if (in.text(magic.size()) != magic || in.fixed<std::uint64_t>() != whole.size) {
      malformed("its index is truncated or damaged");
    }
    const Numbers version_and_compression = numbers(in, 2);
    Blob body = whole.part(in.position(), in.left() - std::min<std::uint64_t>(in.left(), 4));
    in.skip(body.size);
    if (Crc32c().add(bytes_in(whole.start(in.position()))).value() != in.fixed<std::uint32_t>()) {
      malformed("its index fails its checksum");
    }
    if (version_and_compression[0] != 0 || version_and_compression[1] > 1) {
      unsupported("its index is in a later version of OCDBT");
    }
    if (version_and_compression[1] == 0) {
      return body;
    }
    std::string plain;
    decompress(body, Compression::Zstd, kLargestNode, [&](std::span<const std::byte> piece) {
      charge(piece.size());
      plain += text_in(piece);
    });
    return Blob::of_text(std::move(plain));
  }

  Numbers numbers(Cursor& in, std::uint64_t count) {
    Numbers read;
    while (read.size() < count) {
      charge(sizeof(std::uint64_t));
      read.push_back(in.varint());
    }
    return read;
  }

  /// Texts that each share a start with the one before, and a number for each if `extras` is given.
  std::vector<std::string> read_texts(Cursor& in, Numbers* extras) {
    const std::uint64_t count = in.varint();
    const Numbers shared = numbers(in, count - std::min<std::uint64_t>(count, 1));
    const Numbers added = numbers(in, count);
    if (extras != nullptr) {
      *extras = numbers(in, count);
    }
    std::vector<std::string> texts;
    for (std::size_t at = 0; at < count; ++at) {
      if (at > 0 && shared[at - 1] > texts.back().size()) {
        malformed("its index has a name that is damaged");
      }
      texts.push_back((at > 0 ? texts.back().substr(0, shared[at - 1]) : "") + in.text(added[at]));
      if (texts.back().size() > kLongestKey ||
          (extras != nullptr && (*extras)[at] > texts.back().size())) {
        malformed("its index has a name that is damaged");
      }
      charge(kBytesForEntry + texts.back().size());
    }
    return texts;
  }

  std::vector<DataFile> read_data_files(Cursor& in, const std::string& base) {
    Numbers base_lengths;
    std::vector<DataFile> files;
    for (const std::string& path : read_texts(in, &base_lengths)) {
      charge(2 * base.size());
      files.push_back({base + path.substr(0, base_lengths[files.size()]), base + path});
    }
    return files;
  }

  /// The lengths follow the offsets, unless the caller has them already.
  std::vector<Location> read_locations(Cursor& in, const std::vector<DataFile>& files,
                                       std::uint64_t count,
                                       const Numbers* known_lengths = nullptr) {
    const Numbers ids = numbers(in, count);
    const Numbers offsets = numbers(in, count);
    const Numbers lengths = known_lengths != nullptr ? *known_lengths : numbers(in, count);
    std::vector<Location> locations;
    for (std::size_t at = 0; at < count; ++at) {
      if (ids[at] >= files.size()) {
        malformed("its index names a file that it does not list");
      }
      locations.push_back({&files[ids[at]], offsets[at], lengths[at]});
    }
    return locations;
  }

  /// Heights fall towards the leaves, so no node can lead to itself.
  void read_node(const Location& location, unsigned height, const std::string& prefix) {
    Cursor in(body_of(bytes_at(location), kNodeMagic));
    if (in.fixed<std::uint8_t>() != height) {
      malformed("its index has a node at the wrong height");
    }
    const std::vector<DataFile> files = read_data_files(in, location.file->base);
    if (height == 0) {
      read_leaf(in, files, prefix);
      return;
    }
    Numbers common_lengths;
    const std::vector<std::string> keys = read_texts(in, &common_lengths);
    const std::vector<Location> children = read_locations(in, files, keys.size());
    for (std::size_t at = 0; at < keys.size(); ++at) {
      charge(prefix.size());
      read_node(children[at], height - 1, prefix + keys[at].substr(0, common_lengths[at]));
    }
  }

  /// A small value is in the leaf itself.
  void read_leaf(Cursor& in, const std::vector<DataFile>& files, const std::string& prefix) {
    const std::vector<std::string> keys = read_texts(in, nullptr);
    const Numbers lengths = numbers(in, keys.size());
    const Numbers is_in_a_file = numbers(in, keys.size());
    Numbers lengths_in_files;
    for (std::size_t at = 0; at < keys.size(); ++at) {
      if (is_in_a_file[at] != 0) {
        lengths_in_files.push_back(lengths[at]);
      }
    }
    const std::vector<Location> locations =
        read_locations(in, files, lengths_in_files.size(), &lengths_in_files);
    auto location = locations.begin();
    for (std::size_t at = 0; at < keys.size(); ++at) {
      const Blob value = is_in_a_file[at] != 0 ? bytes_at(*location++)
                                               : in.blob().part(in.position(), lengths[at]);
      in.skip(is_in_a_file[at] != 0 ? 0 : lengths[at]);
      charge(prefix.size());
      if (!values_.emplace(prefix + keys[at], value).second) {
        malformed("its index has the key {} twice", quote(prefix + keys[at]));
      }
    }
  }

  const KeyValues& files_;
  std::map<std::string, Blob> opened_;
  std::map<std::string, Blob> values_;
  std::uint64_t file_bytes_ = 0;
  std::uint64_t held_bytes_ = 0;
};

}  // namespace

KeyValues files_in(const Path& folder) {
  return [folder](const std::string& key) -> std::optional<Blob> {
    if (!stays_in_folder(key)) {
      malformed("it names a file outside its folder: {}", quote(key));
    }
    std::error_code ignored;  // A name that is too long is of no file.
    if (!std::filesystem::is_regular_file(folder / key, ignored)) {
      return std::nullopt;
    }
    if (is_lfs_pointer(folder / key)) {
      malformed("{} {}", quote(key), kLfsPointer);
    }
    return Blob::of_file(folder / key);
  };
}

KeyValues read_ocdbt(const KeyValues& files) {
  const auto values = std::make_shared<const std::map<std::string, Blob>>(TreeReader(files).read());
  return [values](const std::string& key) {
    const auto found = values->find(key);
    return found != values->end() ? std::optional(found->second) : std::nullopt;
  };
}

}  // namespace ckptdb::formats::orbax
