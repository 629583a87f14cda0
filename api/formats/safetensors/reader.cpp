#include "safetensors/reader.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "common/blob.hpp"
#include "common/folder_listing.hpp"
#include "common/stream_file.hpp"
#include "safetensors/header.hpp"

namespace ckptdb::formats::safetensors {
namespace {

constexpr std::uint64_t kLengthBytes = 8;

Header read_header(const Path& path) {
  const Blob file = Blob::of_file(path);
  return about_file(path, "safetensors", [&] {
    Cursor in(file);
    const auto length = in.fixed<std::uint64_t>();
    if (length > kLongestHeader) {
      malformed("it is not a safetensors file: it claims a header of {} bytes", length);
    }
    const std::string json = in.text(length);
    Header header = parse_header(json, in.left());
    const auto format = header.metadata.find("format");
    const bool is_from_torch = format != header.metadata.end() && format->second == "pt";
    for (Entry& entry : header.entries) {
      entry.tensor.data = bytes_in_file(path, in.position() + entry.begin);
      entry.tensor.kind = is_from_torch ? kTorchKind : "";
    }
    return header;
  });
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
    refuse_if_something_else(index);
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

Weights read_weights(const Path& file_or_index) {
  WeightsCollector collector;
  if (extension_of(file_or_index) == ".json" && !has_header(file_or_index)) {
    add_shards(collector, file_or_index);
  } else {
    collector.add(file_or_index, read_header(file_or_index));
  }
  return collector.take();
}

}  // namespace ckptdb::formats::safetensors
