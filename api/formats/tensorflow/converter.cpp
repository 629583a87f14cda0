#include <algorithm>

#include "common/flat_tensors.hpp"
#include "common/nodes.hpp"
#include "converters.hpp"
#include "tensorflow/bundle.hpp"
#include "tensorflow/graph.hpp"
#include "tensorflow/prefix.hpp"

namespace ckptdb::formats::tensorflow {
namespace {

/// A property that marks a snapshot whose keys are just names, with no object graph.
constexpr std::string_view kNameBased = "tensorflow.name_based";

/// Not fingerprint.pb, which would be of other weights once they change.
bool belongs_to_saved_model(const std::string& name) {
  return name == kSavedModelFile || name == "keras_metadata.pb" || name.starts_with("assets/") ||
         name.starts_with("assets.extra/");
}

Attachments saved_model_files(const Path& folder) {
  Attachments files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder);
    if (entry.is_regular_file() && belongs_to_saved_model(name)) {
      files[name] = Blob::of_file(entry).as_attachment();
    }
  }
  return files;
}

Checkpoint read(const Path& source, const ReadOptions& /*options*/) {
  const Path prefix = prefix_of(source);
  const Path index = with_suffix(prefix, kIndexSuffix);
  Checkpoint checkpoint = about_file(index, "a TensorFlow checkpoint", [&]() -> Checkpoint {
    const Bundle bundle = read_bundle(read_table(Blob::of_file(index)), prefix);
    const auto graph = bundle.find(kGraphKey);
    if (graph == bundle.end()) {
      return {Dict{{std::string(kModelKey), Dict(bundle.begin(), bundle.end())}},
              {{std::string(kNameBased), true}}};
    }
    if (!graph->second.is<Bytes>()) {
      malformed("its object graph is not a string");
    }
    return {tree_of(decode_graph(text_in(*graph->second.get_if<Bytes>())), bundle)};
  });
  const Path folder = prefix.parent_path().parent_path();
  if (prefix == folder / kSavedModelPrefix && std::filesystem::exists(folder / kSavedModelFile)) {
    checkpoint.attachments = saved_model_files(folder);
  }
  return checkpoint;
}

Bundle bundle_for(const ExportView& snapshot, const ExportOptions& options) {
  if (property_in<bool>(snapshot.info().properties, kNameBased) == nullptr) {
    const std::string root = options.root.value_or("");
    return bundle_of(snapshot.tree({root, options.include}), root);
  }
  const Value tree =
      snapshot.tree({options.root.value_or(std::string(kModelKey)), options.include});
  Bundle bundle;
  for (const Child& child : children_in(tree)) {
    bundle.emplace(child.key, *child.value);
  }
  return bundle;
}

void write(const ExportView& snapshot, const Destination& destination,
           const ExportOptions& options) {
  const Bundle bundle = bundle_for(snapshot, options);
  const auto attachments = snapshot.attachments();
  const bool is_saved_model = std::ranges::binary_search(attachments, kSavedModelFile);
  if (!destination.is_folder &&
      (!is_saved_model || extension_of(destination.path) == kIndexSuffix)) {
    const Path name = destination.path.filename();
    const Path prefix = extension_of(name) == kIndexSuffix ? name.stem() : name;
    write_files(snapshot, plan_bundle(snapshot, bundle, prefix, options.progress), destination.path,
                false, options.progress);
    return;
  }
  auto files =
      plan_bundle(snapshot, bundle, is_saved_model ? kSavedModelPrefix : "ckpt", options.progress);
  for (const std::string& name : attachments) {
    if (is_saved_model && belongs_to_saved_model(name)) {
      files.emplace_back(name).add_attachment(snapshot, name);
    }
  }
  if (!is_saved_model) {
    files.emplace_back(kStateFile)
        .add("model_checkpoint_path: \"ckpt\"\nall_model_checkpoint_paths: \"ckpt\"\n");
  }
  write_files(snapshot, files, destination.path, true, options.progress);
}

}  // namespace

const Converter kConverter{
    "tensorflow", recognise_bundle,
    [](const Destination& to) { return !to.is_folder && extension_of(to.path) == kIndexSuffix; },
    read, write};

}  // namespace ckptdb::formats::tensorflow
