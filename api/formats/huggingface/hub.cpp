#include "huggingface/hub.hpp"

#include <algorithm>

#include "common/folder_files.hpp"
#include "common/folder_listing.hpp"
#include "gguf/reader.hpp"
#include "huggingface/config.hpp"
#include "huggingface/layout.hpp"

namespace ckptdb::formats::huggingface {
namespace {

struct Address {
  std::string repository;
  std::string revision;
  std::string path;  ///< Of a file or a folder in it, if any.
};

Address parse_address(const std::string& url) {
  std::string rest = url.substr(std::string_view("hf://").size());
  rest.erase(rest.find_last_not_of('/') + 1);
  const std::size_t slash = rest.find('/');
  const std::size_t end =
      slash != std::string::npos ? std::min(rest.find('/', slash + 1), rest.size()) : rest.size();
  const std::size_t at = std::min(rest.find('@'), end);
  Address address{rest.substr(0, at), at < end ? rest.substr(at + 1, end - at - 1) : "",
                  rest.substr(std::min(end + 1, rest.size()))};
  if (address.repository.empty() || (!address.path.empty() && !stays_in_folder(address.path))) {
    refuse(ErrorCode::InvalidArgument, url,
           "is not of the form hf://OWNER/MODEL[@REVISION][/PATH]");
  }
  return address;
}

std::vector<std::string> files_of_folder(const Path& url, const std::string& folder,
                                         const std::vector<FolderEntry>& all,
                                         const std::optional<Path>& configs,
                                         const ReadOptions& options) {
  std::vector<FolderEntry> files;
  for (const auto& [name, size] : all) {
    if (name.starts_with(folder) && ("/" + name).find("/.", folder.size()) == std::string::npos) {
      files.push_back({name.substr(folder.size()), size});
    }
  }
  if (files.empty()) {
    refuse(ErrorCode::NotFound, url, "is no file or folder of that model");
  }
  const Layout layout = layout_of(url, files, options.variant, configs);
  for (const auto& [name, reason] : layout.left_out) {
    options.on_skip(url / name, reason);
  }
  std::vector<std::string> names;
  for (const Part& part : layout.parts) {
    names.push_back(folder + part.file);
    for (const std::string& shard : part.shards) {
      names.push_back(folder + shard);
    }
  }
  for (const FolderEntry& file : layout.attachments) {
    names.push_back(folder + file.name);
  }
  for (const auto& each : layout.training_files) {
    names.push_back(folder + each.second.name);
  }
  return names;
}

/// Those of the folder itself, and of a pipeline's parts.
std::vector<std::string> configs_in(const std::string& folder,
                                    const std::vector<FolderEntry>& all) {
  std::vector<std::string> names;
  for (const auto& [name, size] : all) {
    if (name.starts_with(folder) && Path(name).filename() == kConfig &&
        size <= kLargestAttachment && std::ranges::count(name.substr(folder.size()), '/') <= 1) {
      names.push_back(name);
    }
  }
  return names;
}

/// The file, and any others that it is of no use without.
std::vector<std::string> files_with(const std::string& file, const std::vector<FolderEntry>& all) {
  const std::vector<Path> split = gguf::files_of_set(file);
  return split.size() > 1 ? std::vector<std::string>(split.begin(), split.end())
                          : files_of_same_weights(file, all);
}

}  // namespace

Path download_from_hub(const std::string& url, const Download& download,
                       const ReadOptions& options) {
  const Address address = parse_address(url);
  if (!download) {
    refuse(ErrorCode::InvalidArgument, url,
           "needs a client for the hub, which the Python package's command has");
  }
  const std::string prefix = address.path.empty() ? "" : address.path + "/";
  // A config may name the weights, so the configs come before those are chosen.
  std::vector<std::string> configs;
  Path folder =
      download(address.repository, address.revision, [&](const std::vector<FolderEntry>& all) {
        if (std::ranges::find(all, address.path, &FolderEntry::name) != all.end()) {
          return files_with(address.path, all);
        }
        configs = configs_in(prefix, all);
        return configs.empty() ? files_of_folder(url, prefix, all, std::nullopt, options) : configs;
      });
  if (!configs.empty()) {
    folder =
        download(address.repository, address.revision, [&](const std::vector<FolderEntry>& all) {
          return files_of_folder(url, prefix, all, folder / prefix, options);
        });
  }
  return address.path.empty() ? folder : folder / address.path;
}

}  // namespace ckptdb::formats::huggingface
