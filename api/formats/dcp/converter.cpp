#include <algorithm>
#include <map>
#include <set>

#include "archive/compression.hpp"
#include "common/folder_files.hpp"
#include "common/folder_listing.hpp"
#include "common/gather.hpp"
#include "common/nodes.hpp"
#include "common/tiles.hpp"
#include "converters.hpp"
#include "dcp/metadata.hpp"
#include "huggingface/layout.hpp"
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

/// One folder that DCP wrote.
struct Save {
  Path folder;
  std::string suffix;  ///< For its keys at the top of the state.
};

/// Accelerate, and so the Trainer, saves each model and optimizer in a numbered folder of its own.
std::vector<Save> saves_of_accelerate(const Path& source) {
  std::vector<Save> saves;
  for (const std::string_view prefix : {"pytorch_model_fsdp", "optimizer"}) {
    for (int number = 0; fs::is_directory(source / fmt::format("{}_{}", prefix, number));
         ++number) {
      saves.push_back({source / fmt::format("{}_{}", prefix, number),
                       number > 0 ? fmt::format("_{}", number) : ""});
    }
    if (saves.empty()) {
      break;
    }
  }
  return saves;
}

Match recognises(const Path& source) {
  const bool is_dcp = fs::is_directory(source)
                          ? pickle::starts_pickle(start_of_file(source / kMetadata, 3)) ||
                                !files_ending_in(kDataSuffix, source).empty() ||
                                !saves_of_accelerate(source).empty()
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

  [[nodiscard]] std::set<Path> files_read() const {
    std::set<Path> paths;
    for (const auto& each : files_) {
      paths.insert(folder_ / each.first);
    }
    return paths;
  }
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
        // torch.save would have added its own headers to the items.
        if (item.dtype && !chunk.is_compressed &&
            chunk.length == byte_size(*item.dtype, lengths_in(chunk.place))) {
          unsupported("it was saved as safetensors, which DCP's own reader cannot load either");
        }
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

Value read_save(const Save& save, std::set<Path>& files_read, const ReadOptions& options) {
  refuse_without_metadata(save.folder);
  const Path metadata = save.folder / kMetadata;
  ItemReader reader(save.folder, options);
  TreeBuilder tree;
  std::vector<Item> items = about_file(metadata, ItemReader::kDescription,
                                       [&] { return read_metadata(Blob::of_file(metadata)); });
  about_file(metadata, ItemReader::kDescription, [&] {
    for (Item& item : items) {
      if (auto* key = item.path.empty() ? nullptr : std::get_if<std::string>(item.path.data())) {
        *key += save.suffix;
      }
      about_part(item.key, [&] {
        tree.add(item.path, [&](const std::string& name) { return reader.read(item, name); });
      });
    }
  });
  const bool is_state_dict = !items.empty() && std::ranges::all_of(items, [](const Item& item) {
    return item.dtype && item.path.size() == 1;
  });
  Value state = is_state_dict ? Dict{{std::string(kModelKey), tree.build("")}} : tree.build("");
  about_file(metadata, ItemReader::kDescription,
             [&] { check_expansion(tensor_bytes_in(state), reader.file_bytes()); });
  files_read.merge(reader.files_read());
  return state;
}

Checkpoint read(const Path& source, const ReadOptions& options) {
  const Path folder = fs::is_directory(source) ? source : source.parent_path();
  const std::vector<Save> saves = saves_of_accelerate(folder);
  std::set<Path> files_read;
  Dict joined;
  for (const Save& save : saves) {
    const Value state = read_save(save, files_read, options);
    const Dict& entries = expected<Dict>(state, save.folder.native());
    joined.insert(joined.end(), entries.begin(), entries.end());
  }
  Checkpoint checkpoint{saves.empty() ? read_save({folder, ""}, files_read, options) : joined};
  attach_the_rest(
      folder,
      [&](const Path& name) {
        if (!saves.empty() && huggingface::has_usual_name(name)) {
          options.on_skip(folder / name, huggingface::kAnotherCopy);
          return true;
        }
        return files_read.contains(folder / name) || is_one_of_its_files(name);
      },
      checkpoint.attachments, options);
  return checkpoint;
}

}  // namespace

const Converter kConverter{"dcp", recognises, [](const Destination& /*to*/) { return false; }, read,
                           nullptr};

}  // namespace ckptdb::formats::dcp
