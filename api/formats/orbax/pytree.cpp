#include "orbax/pytree.hpp"

#include <map>
#include <set>

#include "ckptdb/internal/parse_number.hpp"
#include "common/nodes.hpp"
#include "common/scalars.hpp"
#include "common/tree_builder.hpp"
#include "orbax/json.hpp"
#include "orbax/zarr.hpp"

namespace ckptdb::formats::orbax {
namespace {

constexpr int kSequenceKey = 1;

Json required_json(const KeyValues& files, const std::string& name) {
  const auto file = files(name);
  if (!file) {
    malformed("its file {} is missing", quote(name));
  }
  return about_part(name, [&] { return parse_json(*file); });
}

TreeBuilder::Step step_of(const Json& key) {
  const std::string text = key.at("key");
  if (key.at("key_type").get<int>() != kSequenceKey) {
    return text;
  }
  const auto index = parse_number<std::uint64_t>(text);
  if (!index) {
    malformed("{} is no index of a list", quote(text));
  }
  return *index;
}

/// Orbax saves no array for these.
Value empty_node_of(const std::string& type) {
  if (type == "Dict" || type == "List" || type == "Tuple" || type == "NamedTuple" ||
      type == "None") {
    return type == "Dict"   ? Value(Dict())
           : type == "List" ? Value(List())
           : type == "None" ? Value()
                            : Value(Tuple());
  }
  unsupported(
      "an early Orbax kept it in the file 'checkpoint'; restore the tree and save it again");
}

class PytreeReader {
 public:
  PytreeReader(const KeyValues& files, std::uint64_t file_bytes, const ReadOptions& options)
      : files_(files),
        metadata_(required_json(files, std::string(kTreeMetadata))),
        arrays_(metadata_.value("use_ocdbt", files(std::string(kManifest)).has_value())
                    ? read_ocdbt(files)
                    : files,
                metadata_.value("store_array_data_equal_to_fill_value", false), file_bytes,
                options) {}

  /// A typed key is saved as its data, with the name of its generator.
  void note_key_types(const std::string& file) {
    const Json listed = required_json(files_, file);
    for (const Json& entry : listed.at("array_metadatas")) {
      const Json& array = entry.at("array_metadata");
      if (const auto more = array.find("ext_metadata");
          more != array.end() && more->contains("random_key_impl")) {
        key_types_[array.at("param_name")] = more->at("random_key_impl");
      }
    }
  }

  Value read() {
    TreeBuilder tree;
    for (const Json& leaf : metadata_.at("tree_metadata")) {
      std::vector<TreeBuilder::Step> path;
      std::string array;
      for (const Json& key : leaf.at("key_metadata")) {
        array += (path.empty() ? "" : ".") + key.at("key").get<std::string>();
        path.push_back(step_of(key));
      }
      about_part(array, [&] {
        tree.add(path, [this, array, &leaf](const std::string& /*name*/) {
          return about_part(array, [&] { return read_leaf(array, leaf.at("value_metadata")); });
        });
      });
    }
    return tree.build("");
  }

 private:
  Value read_leaf(const std::string& array, const Json& described) {
    const std::string type = described.at("value_type");
    if (described.value("skip_deserialize", false)) {
      return empty_node_of(type);
    }
    // Orbax joins the keys by dots, and so would have written both leaves to one array.
    if (!read_.insert(array).second) {
      malformed("two leaves have this name");
    }
    if (type == "string") {
      if (strings_.is_null()) {
        strings_ = required_json(files_, "_strings.json");
      }
      return strings_.at(array).get<std::string>();
    }
    if (type != "scalar" && type != "np.ndarray" && type != "jax.Array") {
      unsupported("it was saved by a handler of the type {}, which is unknown", quote(type));
    }
    Tensor tensor = arrays_.read(array);
    if (type == "scalar" && tensor.shape.empty()) {
      return number_in(tensor.dtype,
                       copy_of(Blob::of_tensor(tensor).start(item_size(tensor.dtype))));
    }
    tensor.kind = type == "np.ndarray" ? kNumpyKind : "jax.Array";
    if (const auto key_type = key_types_.find(array); key_type != key_types_.end()) {
      tensor.attributes.emplace("jax.key_impl", key_type->second);
    }
    return tensor;
  }

  const KeyValues& files_;
  Json metadata_;
  ZarrReader arrays_;
  Json strings_;
  std::map<std::string, std::string> key_types_;
  std::set<std::string> read_;
};

}  // namespace

Value read_pytree(const KeyValues& files, const std::vector<std::string>& metadata_files,
                  std::uint64_t file_bytes, const ReadOptions& options) {
  return reading_json([&] {
    PytreeReader reader(files, file_bytes, options);
    for (const std::string& file : metadata_files) {
      reader.note_key_types(file);
    }
    return reader.read();
  });
}

}  // namespace ckptdb::formats::orbax
