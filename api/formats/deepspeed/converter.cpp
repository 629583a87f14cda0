#include "common/folder_files.hpp"
#include "common/nodes.hpp"
#include "converters.hpp"
#include "deepspeed/files.hpp"
#include "deepspeed/state.hpp"
#include "huggingface/layout.hpp"
#include "torch/reader.hpp"

namespace ckptdb::formats::deepspeed {
namespace {

constexpr std::string_view kDescription = "a checkpoint of DeepSpeed";

/// A Trainer's checkpoint has both, and is taken as the model that it also is.
Match recognises(const Path& source) {
  const auto folder = folder_of_files(source);
  return !folder ? Match::No : *folder == source ? Match::ByLayout : Match::ByName;
}

std::vector<Value> read_each(const std::vector<Path>& files, const ReadOptions& options,
                             std::uint64_t& bytes) {
  std::vector<Value> contents;
  for (const Path& file : files) {
    const Value content = torch::read_value(file, "", options);
    contents.push_back(about_file(file, kDescription, [&] { return without_links(content); }));
    bytes += std::filesystem::file_size(file);
  }
  return contents;
}

void attach_other_files(const Path& source, const Path& folder, Attachments& attachments,
                        const ReadOptions& options) {
  attach_the_rest(
      source,
      [&](const Path& name) {
        const Path path = source / name;
        if (path == folder || is_state_file(name) || name == "latest" ||
            (name.native().starts_with("zero_to_") && name.extension() == ".py")) {
          return true;
        }
        const bool is_other_step = folder_of_files(path).has_value();
        if (is_other_step || huggingface::has_usual_name(name)) {
          options.on_skip(path, is_other_step ? kAnotherCheckpoint : huggingface::kAnotherCopy);
          return true;
        }
        return false;
      },
      attachments, options);
}

Checkpoint read(const Path& source, const ReadOptions& options) {
  const auto folder = folder_of_files(source);
  if (!folder) {
    refuse(ErrorCode::NotFound, source,
           "is no folder with DeepSpeed's files, or with a file 'latest' that names one");
  }
  const Files files(*folder);
  std::uint64_t bytes = 0;
  const std::vector<Value> models = read_each(files.models, options, bytes);
  const std::vector<Value> optimizers = read_each(files.optimizers, options, bytes);
  Checkpoint checkpoint = about_file(*folder, kDescription, [&] {
    Checkpoint joined = join_ranks(
        models, optimizers, files.is_stage_3(),
        [&](const std::string& what) { options.on_skip(files.optimizers[0], "only " + what); });
    check_expansion(tensor_bytes_in(joined.state), bytes);
    return joined;
  });
  attach_other_files(source, *folder, checkpoint.attachments, options);
  return checkpoint;
}

}  // namespace

const Converter kConverter{"deepspeed", recognises, [](const Destination& /*to*/) { return false; },
                           read, nullptr};

}  // namespace ckptdb::formats::deepspeed
