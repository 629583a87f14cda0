#include "dcp/metadata.hpp"

#include <map>

#include "common/folder_listing.hpp"
#include "pickle/reader.hpp"

namespace ckptdb::formats::dcp {
namespace {

using pickle::Kind;
using pickle::Object;

/// Each chunk takes about twenty objects, and there is one for each tensor on each rank.
constexpr std::uint64_t kMostObjects = 64'000'000;

std::uint64_t count_in(const Object& number) {
  if (number.integer() < 0) {
    malformed("it has a negative size or index");
  }
  return static_cast<std::uint64_t>(number.integer());
}

class MetadataReader {
 public:
  explicit MetadataReader(Cursor& in) : pickle_(in, kMostObjects) {}

  std::vector<Item> read() {
    const Object& root = pickle_.root();
    for_each_entry(field(root, "storage_data"), [&](const Object& index, const Object& info) {
      const Object* offset = pickle_.attribute(index, "offset");
      const bool is_tensor = offset != nullptr && !offset->is_none();
      storage_[{key_in(field(index, "fqn")), is_tensor ? offset->lengths() : Shape()}] = &info;
    });
    // Only the default planner notes the paths, and only if it has flattened the state dict.
    if (const Object* paths = pickle_.attribute(root, "planner_data");
        paths != nullptr && paths->kind == Kind::Dict) {
      for_each_entry(*paths, [&](const Object& key, const Object& path) {
        if (key.is_text() && path.kind == Kind::Tuple && !path.items.empty()) {
          paths_[key_in(key)] = &path;
        }
      });
    }
    std::vector<Item> items;
    for_each_entry(field(root, "state_dict_metadata"), [&](const Object& key, const Object& entry) {
      const std::string name = key_in(key);
      items.push_back(about_part(name, [&] { return item_of(name, entry); }));
    });
    return items;
  }

 private:
  template <typename Visit>
  static void for_each_entry(const Object& dict, const Visit& visit) {
    if (dict.kind != Kind::Dict && !dict.is_call_of("collections.OrderedDict")) {
      malformed("it has something else where a dict belongs");
    }
    for (std::size_t at = 0; at < dict.items.size(); at += 2) {
      visit(*dict.items[at], *dict.items[at + 1]);
    }
  }

  [[nodiscard]] const Object& field(const Object& instance, std::string_view name) const {
    const Object* found = pickle_.attribute(instance, name);
    if (found == nullptr) {
      malformed("it lacks {}", quote(name));
    }
    return *found;
  }

  [[nodiscard]] std::string key_in(const Object& text) const {
    std::string key = text.size <= limits::kNameBytes ? pickle_.text_of(text) : "";
    if (text.size > limits::kNameBytes || !is_utf8(key)) {
      malformed("it has a name that is too long, or is not UTF-8");
    }
    return key;
  }

  Item item_of(const std::string& key, const Object& entry) {
    Item item{key, path_of(key)};
    if (entry.name().ends_with(".BytesStorageMetadata")) {
      item.chunks.push_back(take_chunk(key, {}));
      return item;
    }
    item.dtype = dtype_in(field(entry, "properties"));
    item.shape = field(entry, "size").lengths();
    for (const Object* listed : field(entry, "chunks").items) {
      const Shape offsets = field(*listed, "offsets").lengths();
      const Shape sizes = field(*listed, "sizes").lengths();
      if (offsets.size() != sizes.size()) {
        malformed("a chunk of it has {} offsets and {} sizes", offsets.size(), sizes.size());
      }
      // A rank past the end of an uneven split has an empty chunk, at the same place as others.
      if (byte_size(*item.dtype, sizes) > 0) {
        Chunk& chunk = item.chunks.emplace_back(take_chunk(key, offsets));
        for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
          chunk.place.push_back({offsets[dim], offsets[dim] + sizes[dim]});
        }
      }
    }
    return item;
  }

  [[nodiscard]] DType dtype_in(const Object& properties) const {
    const bool is_tuple = properties.state != nullptr && properties.state->kind == Kind::Tuple;
    const std::string& name =
        (is_tuple ? properties.state->at(0) : field(properties, "dtype")).name();
    const auto dtype = find_dtype(name.substr(name.find('.') + 1));
    if (!dtype) {
      unsupported("its dtype is {}", quote(name));
    }
    return *dtype;
  }

  [[nodiscard]] std::vector<TreeBuilder::Step> path_of(const std::string& key) const {
    const auto found = paths_.find(key);
    if (found == paths_.end()) {
      return {key};
    }
    std::vector<TreeBuilder::Step> path;
    std::uint64_t bytes = 0;
    for (const Object* step : found->second->items) {
      if ((bytes += 1 + step->size) > limits::kNameBytes) {
        unsupported("it is nested too deeply, or has too long a name");
      }
      path.push_back(step->is_text() ? TreeBuilder::Step(key_in(*step)) : count_in(*step));
    }
    return path;
  }

  Chunk take_chunk(const std::string& key, const Shape& offsets) {
    const auto entry = storage_.extract({key, offsets});
    if (!entry) {
      malformed("a chunk of it has no place in any file");
    }
    const Object& info = *entry.mapped();
    Chunk chunk{key_in(field(info, "relative_path")), count_in(field(info, "offset")),
                count_in(field(info, "length")), is_compressed(info)};
    if (!stays_in_folder(chunk.file)) {
      malformed("it names a file outside its folder: {}", quote(chunk.file));
    }
    return chunk;
  }

  [[nodiscard]] bool is_compressed(const Object& info) const {
    const Object* transforms = pickle_.attribute(info, "transform_descriptors");
    if (transforms == nullptr || transforms->items.empty()) {
      return false;
    }
    if (const std::string last = key_in(*transforms->items.back());
        transforms->items.size() > 1 || last != "stream.zstd/1") {
      unsupported("it was written through the extension {}", quote(last));
    }
    return true;
  }

  pickle::Pickle pickle_;
  std::map<std::pair<std::string, Shape>, const Object*> storage_;
  std::map<std::string, const Object*> paths_;
};

}  // namespace

std::vector<Item> read_metadata(const Blob& file) {
  constexpr std::uint64_t kLongestFile = 2ULL << 30U;
  // Its texts are read many times, and in no order.
  Cursor in(Blob::of_text(file.text(kLongestFile)));
  return MetadataReader(in).read();
}

}  // namespace ckptdb::formats::dcp
