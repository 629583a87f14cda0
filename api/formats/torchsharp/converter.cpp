#include <array>

#include "common/flat_tensors.hpp"
#include "common/folder_listing.hpp"
#include "converters.hpp"
#include "torchsharp/optimizers.hpp"
#include "torchsharp/tensors.hpp"

namespace ckptdb::formats::torchsharp {
namespace {

constexpr std::string_view kSuffix = ".dat";

template <typename Read>
auto read_whole(const Path& file, std::string_view as, const Read& read) {
  return about_file(file, as, [&] {
    Cursor in(Blob::of_file(file));
    auto content = read(in);
    in.expect_end();
    return content;
  });
}

bool is_optimizer(const Path& file) { return OptimizerFile::starts(start_of_file(file, 16)); }

OptimizerFile optimizer_in(const Path& file) {
  return read_whole(file, "a TorchSharp optimizer", [](Cursor& in) { return OptimizerFile(in); });
}

Value with_optimizer(const Value& model, const OptimizerFile& optimizer,
                     const std::optional<List>& names) {
  return Dict{{std::string(kModelKey), model}, {std::string(kOptimizerKey), optimizer.tree(names)}};
}

/// These have no magic number, so a file is what it can be read as, to its last byte.
Checkpoint read_file(const Path& file) {
  if (is_optimizer(file)) {
    const OptimizerFile optimizer = optimizer_in(file);
    const auto with_model = [optimizer](const Value& model) -> std::optional<Value> {
      auto names = optimizer.names_in(model);
      return names ? std::optional(with_optimizer(model, optimizer, names)) : std::nullopt;
    };
    return {.state = Dict{{std::string(kOptimizerKey), optimizer.tree(std::nullopt)}},
            .with_model = with_model};
  }
  try {
    return {Dict{
        {std::string(kModelKey), read_whole(file, "a TorchSharp state dict", read_state_dict)}}};
  } catch (const Error& as_state_dict) {
    try {
      return {
          Dict{{std::string(kLoneTensorKey), read_whole(file, "a single tensor", read_tensor)}}};
    } catch (const Error& as_tensor) {
      if (as_tensor.code() == ErrorCode::Storage) {
        throw;
      }
      const std::string second = as_tensor.what();
      throw Error(ErrorCode::Corruption, fmt::format("{}; and it{}", as_state_dict.what(),
                                                     second.substr(quote(file.native()).size())));
    }
  }
}

Checkpoint read(const Path& source, const ReadOptions& options) {
  if (!std::filesystem::is_directory(source)) {
    return read_file(source);
  }
  std::array<std::vector<Path>, 2> files;
  for (const Path& file : files_ending_in(kSuffix, source)) {
    files.at(is_optimizer(file) ? 1 : 0).push_back(file);
  }
  Checkpoint checkpoint = read_file(single_match(files[0], source));
  const Value* model = entry_in(checkpoint.state, kModelKey);
  if (files[1].empty() || model == nullptr) {
    return checkpoint;
  }
  const OptimizerFile optimizer = optimizer_in(single_match(files[1], source));
  auto names = optimizer.names_in(*model);
  if (!names) {
    options.on_skip(
        files[1][0],
        "only its parameters' names, which the model does not tell; it has their positions");
  }
  return {with_optimizer(*model, optimizer, names)};
}

Match recognises(const Path& source) {
  if (!std::filesystem::is_regular_file(source)) {
    return files_ending_in(kSuffix, source).empty() ? Match::No : Match::ByName;
  }
  try {
    (void)read_file(source);
    return Match::ByContent;
  } catch (const Error&) {
    return extension_of(source) == kSuffix || is_optimizer(source) ? Match::ByName : Match::No;
  }
}

void write(const ExportView& snapshot, const Destination& destination,
           const ExportOptions& options) {
  Selection selection = weights_of(snapshot, options);
  const auto top = children_in(snapshot.tree());
  if (!options.root && top.size() == 1 &&
      (top[0].key == kOptimizerKey || top[0].key == kLoneTensorKey)) {
    selection.root = top[0].key;
  }
  const Value tree = snapshot.tree(selection);
  std::vector files{OutputFile(destination.file_name())};
  if (const auto* tensor = tree.get_if<TensorInfo>()) {
    write_tensor(files[0], *tensor);
  } else if (StoredOptimizer::is_one(tree)) {
    write_optimizer(snapshot, StoredOptimizer(snapshot, tree, selection.root), files[0]);
  } else {
    const auto tensors = flatten(snapshot, selection);
    write_count(files[0], tensors.size());
    for (const FlatTensor& each : tensors) {
      write_string(files[0], each.key);
      write_tensor(files[0], each.info);
    }
  }
  write_files(snapshot, files, destination.path, false, options.progress);
}

}  // namespace

const Converter kConverter{
    "torchsharp", recognises,
    [](const Destination& to) { return !to.is_folder && extension_of(to.path) == kSuffix; }, read,
    write};

}  // namespace ckptdb::formats::torchsharp
