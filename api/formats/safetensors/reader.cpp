#include "safetensors/reader.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "common/folder_listing.hpp"
#include "common/stream_file.hpp"
#include "safetensors/header.hpp"

namespace ckptdb::formats::safetensors {
namespace {

constexpr std::uint64_t kLengthBytes = 8;

Header read_header(const Path& path) {
  const std::uint64_t size = size_of_file(path);
  StreamFile file = StreamFile::open(path);
  const std::string start = file.read_text(kLengthBytes);
  if (start == "version ") {
    refuse(ErrorCode::Corruption, path, kLfsPointer);
  }
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), sizeof length);
  if (length > kLongestHeader) {
    refuse(ErrorCode::Corruption, path, "is not a safetensors file: it claims a header of {} bytes",
           length);
  }
  if (length > size - kLengthBytes) {
    refuse(ErrorCode::Corruption, path, "is truncated: its header takes {} bytes, and it has {}",
           length, size - kLengthBytes);
  }
  const std::string json = file.read_text(length);
  try {
    Header header = parse_header(json, size - kLengthBytes - length);
    for (Entry& entry : header.entries) {
      entry.tensor.data = bytes_in_file(path, kLengthBytes + length + entry.begin);
    }
    return header;
  } catch (const Error& error) {
    refuse(error.code(), path, "cannot be read as safetensors: {}", error.what());
  }
}

class WeightsCollector {
 public:
  void add(const Path& file, Header header) {
    for (Entry& entry : header.entries) {
      tensors_.emplace_back(std::move(entry.key), std::move(entry.tensor));
    }
    for (auto& [key, value] : header.metadata) {
      properties_.emplace(std::string(kPropertyPrefix) + key, std::move(value));
    }
    files_.push_back(file);
  }

  Weights take() {
    Dict state;
    state.emplace_back(std::string(kModelKey), std::move(tensors_));
    return {{std::move(state), std::move(properties_)}, std::move(files_)};
  }

 private:
  Dict tensors_;
  Properties properties_;
  std::vector<Path> files_;
};

void add_shards(WeightsCollector& collector, const Path& index) {
  ShardByKey unmatched = read_index(index);
  std::set<std::string> shards;
  for (const auto& entry : unmatched) {
    shards.insert(entry.second);
  }
  for (const std::string& shard : shards) {
    Header header = read_header(index.parent_path() / shard);
    for (const Entry& entry : header.entries) {
      const auto listed = unmatched.find(entry.key);
      if (listed == unmatched.end() || listed->second != shard) {
        refuse(ErrorCode::Corruption, index, "does not place {} in {}, which holds it",
               quote(entry.key), quote(shard));
      }
      unmatched.erase(listed);
    }
    collector.add(index.parent_path() / shard, std::move(header));
  }
  if (!unmatched.empty()) {
    refuse(ErrorCode::Corruption, index, "places {} in {}, which does not hold it",
           quote(unmatched.begin()->first), quote(unmatched.begin()->second));
  }
  collector.add(index, {});
}

}  // namespace

ShardByKey read_index(const Path& index) {
  const std::uint64_t size = size_of_file(index);
  if (size > kLongestHeader) {
    refuse(ErrorCode::Corruption, index, "is too large to be an index of shards");
  }
  ShardByKey shards;
  try {
    nlohmann::json::parse(StreamFile::open(index).read_text(size)).at("weight_map").get_to(shards);
  } catch (const nlohmann::json::exception& error) {
    refuse(ErrorCode::Corruption, index, "is not an index of shards: {}", quote(error.what()));
  }
  for (const auto& entry : shards) {
    if (!is_plain_file_name(entry.second)) {
      refuse(ErrorCode::Corruption, index, "names a shard outside its folder: {}",
             quote(entry.second));
    }
  }
  return shards;
}

bool has_header(const Path& file) {
  return size_of_file(file) > kLengthBytes && StreamFile::open(file)
                                                  .read_text(kLengthBytes + 1)
                                                  .ends_with(std::string_view("\0\0\0\0{", 5));
}

Path find_weights(const Path& folder) {
  const auto indexes = files_ending_in(kIndexSuffix, folder);
  const auto files = files_ending_in(kFileSuffix, folder);
  // The order that transformers looks in.
  for (const Path& usual :
       {folder / "model.safetensors", folder / "model.safetensors.index.json"}) {
    if (std::ranges::binary_search(files, usual) || std::ranges::binary_search(indexes, usual)) {
      return usual;
    }
  }
  const auto& candidates = indexes.empty() ? files : indexes;
  if (candidates.empty()) {
    refuse(ErrorCode::NotFound, folder, "holds no .safetensors file");
  }
  // A shard without its index is only part of a model.
  const bool is_shard = ::fnmatch("*-0*-of-0*.safetensors", candidates.begin()->c_str(), 0) == 0;
  if (candidates.size() > 1 || is_shard) {
    refuse(
        ErrorCode::InvalidArgument, folder,
        "has no single model.safetensors or index of shards; name the file to import, such as {}",
        quote(candidates.begin()->filename().native()));
  }
  return *candidates.begin();
}

Weights read_weights(const Path& file_or_index) {
  WeightsCollector collector;
  if (file_or_index.extension() == ".json" && !has_header(file_or_index)) {
    add_shards(collector, file_or_index);
  } else {
    collector.add(file_or_index, read_header(file_or_index));
  }
  return collector.take();
}

}  // namespace ckptdb::formats::safetensors
