#include <algorithm>
#include <map>

#include "archive/compression.hpp"
#include "common/folder_files.hpp"
#include "common/folder_listing.hpp"
#include "common/gather.hpp"
#include "common/nodes.hpp"
#include "common/tiles.hpp"
#include "converters.hpp"
#include "dcp/metadata.hpp"
#include "pickle/reader.hpp"
#include "torch/reader.hpp"

namespace ckptdb::formats::dcp {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMetadata = ".metadata";
constexpr std::string_view kDataSuffix = ".distcp";

bool is_one_of_its_files(const Path& path) {
  return path.filename() == kMetadata || extension_of(path) == kDataSuffix;
}

Match recognises(const Path& source) {
  const bool is_dcp = fs::is_directory(source)
                          ? pickle::starts_pickle(start_of_file(source / kMetadata, 3)) ||
                                !files_ending_in(kDataSuffix, source).empty()
                          : fs::exists(source) && is_one_of_its_files(source);
  return is_dcp ? Match::ByLayout : Match::No;
}

class ItemReader {
 public:
  ItemReader(Path folder, const ReadOptions& options)
      : folder_(std::move(folder)), options_(options) {}

  Value read(const Item& item, const std::string& name) {
    if (!item.dtype) {
      return read_chunk(item, item.chunks[0], name);
    }
    std::vector<Tile> tiles;
    for (const Chunk& chunk : item.chunks) {
      const Value value = read_chunk(item, chunk, name);
      const auto* part = value.get_if<Tensor>();
      if (part == nullptr || part->dtype != item.dtype || part->shape != lengths_in(chunk.place)) {
        refuse(ErrorCode::Corruption, folder_ / chunk.file,
               "does not hold the chunk of {} that {} describes", quote(item.key), kMetadata);
      }
      tiles.push_back({chunk.place, Blob::of_tensor(*part)});
    }
    about_file(folder_ / kMetadata, kDescription,
               [&] { about_part(item.key, [&] { check_tiling(item.shape, tiles); }); });
    Tensor tensor = tiled_tensor(*item.dtype, item.shape, std::move(tiles));
    tensor.kind = kTorchKind;
    return tensor;
  }

  [[nodiscard]] bool has_read(const Path& name) const { return files_.contains(name); }
  [[nodiscard]] std::uint64_t file_bytes() const { return file_bytes_; }

  static constexpr std::string_view kDescription = "a checkpoint of torch.distributed";

 private:
  struct File {
    Blob blob;
    std::uint64_t bytes_claimed = 0;
  };

  Value read_chunk(const Item& item, const Chunk& chunk, const std::string& name) {
    const auto [found, is_new] = files_.try_emplace(chunk.file);
    File& file = found->second;
    if (is_new) {
      file.blob = Blob::of_file(folder_ / chunk.file);
      file_bytes_ += file.blob.size;
    }
    return about_file(folder_ / chunk.file, kDescription, [&] {
      return about_part(item.key, [&] {
        Blob bytes = file.blob.part(chunk.offset, chunk.length);
        if ((file.bytes_claimed += chunk.length) > file.blob.size) {
          malformed("its chunks overlap");
        }
        if (chunk.is_compressed) {
          const std::uint64_t size = decompressed_size(
              bytes, Compression::Zstd, largest_expansion(file_bytes_) - expanded_bytes_, options_);
          expanded_bytes_ += size;
          bytes = decompressed(bytes, Compression::Zstd, size, options_);
        }
        return torch::read_value(bytes, name, options_);
      });
    });
  }

  Path folder_;
  const ReadOptions& options_;
  std::map<std::string, File> files_;
  std::uint64_t file_bytes_ = 0;
  std::uint64_t expanded_bytes_ = 0;
};

void refuse_without_metadata(const Path& folder) {
  if (fs::exists(folder / kMetadata)) {
    return;
  }
  if (fs::exists(folder / "__0.metadata")) {
    refuse(ErrorCode::Unsupported, folder,
           "was saved with use_collectives=False, so no file describes the whole state");
  }
  refuse(ErrorCode::NotFound, folder,
         "has no {} file; its save did not finish, or a copy left out that hidden file", kMetadata);
}

Checkpoint read(const Path& source, const ReadOptions& options) {
  const Path folder = fs::is_directory(source) ? source : source.parent_path();
  refuse_without_metadata(folder);
  const Path metadata = folder / kMetadata;
  ItemReader reader(folder, options);
  TreeBuilder tree;
  const std::vector<Item> items = about_file(
      metadata, ItemReader::kDescription, [&] { return read_metadata(Blob::of_file(metadata)); });
  about_file(metadata, ItemReader::kDescription, [&] {
    for (const Item& item : items) {
      about_part(item.key, [&] {
        tree.add(item.path, [&](const std::string& name) { return reader.read(item, name); });
      });
    }
  });
  const bool is_state_dict = !items.empty() && std::ranges::all_of(items, [](const Item& item) {
    return item.dtype && item.path.size() == 1;
  });
  Checkpoint checkpoint{tree.build("")};
  if (is_state_dict) {
    checkpoint.state = Dict{{std::string(kModelKey), checkpoint.state}};
  }
  about_file(metadata, ItemReader::kDescription,
             [&] { check_expansion(tensor_bytes_in(checkpoint.state), reader.file_bytes()); });
  attach_the_rest(
      folder, [&](const Path& name) { return reader.has_read(name) || is_one_of_its_files(name); },
      checkpoint.attachments, options);
  return checkpoint;
}

}  // namespace

const Converter kConverter{"dcp", recognises, [](const Destination& /*to*/) { return false; }, read,
                           nullptr};

}  // namespace ckptdb::formats::dcp
