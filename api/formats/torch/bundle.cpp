#include "torch/bundle.hpp"

#include <algorithm>

#include "common/folder_files.hpp"
#include "common/folder_listing.hpp"
#include "common/nodes.hpp"
#include "torch/reader.hpp"

namespace ckptdb::formats::torch {
namespace {

bool has_entry_ending_in(const ZipReader& zip, std::string_view suffix) {
  return std::ranges::any_of(zip.names(),
                             [&](const std::string& name) { return has_suffix(name, suffix); });
}

void refuse_other_archives(const Path& path, const ZipReader& zip) {
  if (has_entry_ending_in(zip, ".weights.h5")) {
    refuse(ErrorCode::Unsupported, path, "is a Keras model; save it as a TensorFlow checkpoint");
  }
  if (has_entry_ending_in(zip, "/archive_format")) {
    refuse(ErrorCode::Unsupported, path,
           "is an archive of torch.export; load it, and save its state_dict with torch.save");
  }
  if (has_entry_ending_in(zip, "/model.json") && has_entry_ending_in(zip, "/version")) {
    refuse(ErrorCode::Unsupported, path,
           "is TorchScript from before PyTorch 1.3, which ckptdb does not read");
  }
  for (const std::string_view suffix :
       {".safetensors", ".distcp", ".gguf", ".index.json", "_optim_states.pt"}) {
    if (has_entry_ending_in(zip, suffix)) {
      refuse(ErrorCode::Unsupported, path, "is a zip archive of a folder; unpack it first");
    }
  }
}

/// An archive within this one is opened only as a file of torch.save, which bounds the nesting.
bool is_saved_by_torch(const Blob& entry, const ReadOptions& options) {
  const std::string start = entry.start(kBytesToRecognise);
  return is_legacy(start) ||
         (ZipReader::starts(start) && folder_of_pickle(ZipReader(entry, options)));
}

void attach_entry(const Path& path, const std::string& name, const Blob& entry,
                  Attachments& attachments, const ReadOptions& options) {
  if (!stays_in_folder(name) || Path(name).lexically_normal() != name) {
    malformed("the name of its entry {} is not a plain path", quote(name));
  }
  if (const auto reason = reason_not_to_attach(entry)) {
    options.on_skip(path / name, *reason);
  } else {
    attachments[name] = entry.as_attachment();
  }
}

}  // namespace

Attachments extra_files_in(const Path& path, const ZipReader& zip, const std::string& folder,
                           const ReadOptions& options) {
  const std::string prefix = folder + "extra/";
  Attachments attachments;
  about_file(path, kDescription, [&] {
    for (const std::string& name : zip.names()) {
      if (name.starts_with(prefix)) {
        attach_entry(path, name.substr(prefix.size()), zip.find(name).value(), attachments,
                     options);
      }
    }
  });
  return attachments;
}

Checkpoint read_bundle(const Path& path, const ZipReader& zip, const ReadOptions& options) {
  refuse_other_archives(path, zip);
  Checkpoint checkpoint;
  std::vector<std::pair<std::string, Blob>> members;
  about_file(path, "a zip file", [&] {
    for (const std::string& name : zip.names()) {
      const Blob entry = zip.find(name).value();
      if (about_part(name, [&] { return is_saved_by_torch(entry, options); })) {
        members.emplace_back(name, entry);
      } else {
        attach_entry(path, name, entry, checkpoint.attachments, options);
      }
    }
  });
  if (members.empty()) {
    refuse(ErrorCode::Unsupported, path,
           "is a zip archive with nothing that torch.save wrote; unpack it first");
  }
  checkpoint.state = about_file(path, "a zip file", [&] {
    Dict files;
    for (const auto& member : members) {
      const std::string key = Path(member.first).replace_extension();
      files.emplace_back(key, about_part(member.first, [&] {
                           return members.size() == 1
                                      ? read_state(member.second, options)
                                      : read_value(member.second, part_of_key(key), options);
                         }));
    }
    Value state = files.size() == 1 ? files[0].second : files;
    check_expansion(tensor_bytes_in(state), std::filesystem::file_size(path));
    return state;
  });
  return checkpoint;
}

}  // namespace ckptdb::formats::torch
