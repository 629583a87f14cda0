#include "safetensors/header.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <nlohmann/json.hpp>
#include <unordered_set>
#include <utility>

#include "ckptdb/internal/quote.hpp"
#include "safetensors/dtypes.hpp"

namespace ckptdb::formats::safetensors {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadataKey = "__metadata__";

[[noreturn]] void malformed(const std::string& problem) {
  throw Error(ErrorCode::Corruption, problem);
}

Shape numbers_in(const Json& entry, const char* field) {
  const auto found = entry.find(field);
  if (found == entry.end() || !found->is_array() ||
      !std::all_of(found->begin(), found->end(), std::mem_fn(&Json::is_number_unsigned))) {
    malformed(fmt::format("\"{}\" is not a list of whole numbers", field));
  }
  return found->get<Shape>();
}

Entry parse_entry(const std::string& key, const Json& json) {
  try {
    const Shape offsets = numbers_in(json, "data_offsets");
    Tensor tensor = tensor_of({json.value("dtype", ""), numbers_in(json, "shape")});
    const std::uint64_t size = byte_size(tensor.dtype, tensor.shape);
    if (offsets.size() != 2 || offsets[0] > offsets[1] || offsets[1] - offsets[0] != size) {
      malformed(fmt::format("its shape takes {} bytes, but its offsets are [{}]", size,
                            fmt::join(offsets, ", ")));
    }
    return {key, std::move(tensor), offsets[0], offsets[1]};
  } catch (const Error& error) {
    throw Error(error.code() == ErrorCode::Unsupported ? error.code() : ErrorCode::Corruption,
                fmt::format("tensor {}: {}", quote(key), error.what()));
  }
}

/// Takes each tensor as the parser completes it, so that a large header is never held as a tree.
class Collector {
 public:
  bool operator()(int depth, Json::parse_event_t event, const Json& parsed) {
    using Event = Json::parse_event_t;
    if (depth == 0) {
      if (event != Event::object_start && event != Event::object_end) {
        malformed("its header is not a JSON object");
      }
    } else if (depth == 1 && event == Event::key) {
      start(parsed.get<std::string>());
    } else if (depth == 1 && event != Event::object_start) {
      finish(parsed);
      return false;
    } else if (depth > 3 || (key_ != kMetadataKey && ++events_ > 4 * limits::kRank)) {
      malformed(fmt::format("the entry {} is too long or too deep", quote(key_)));
    }
    return true;
  }

  Header take() { return std::move(header_); }

 private:
  void start(std::string key) {
    key_ = std::move(key);
    events_ = 0;
    if (!seen_.insert(key_).second) {
      malformed(fmt::format("it lists {} twice", quote(key_)));
    }
  }

  void finish(const Json& parsed) {
    if (key_ == kMetadataKey && parsed.is_null()) {
      return;
    }
    if (!parsed.is_object()) {
      malformed(fmt::format("the entry {} is not a JSON object", quote(key_)));
    }
    if (key_ == kMetadataKey) {
      header_.metadata = parsed.get<Metadata>();
    } else {
      header_.entries.push_back(parse_entry(key_, parsed));
    }
  }

  Header header_;
  std::string key_;
  std::uint64_t events_ = 0;
  std::unordered_set<std::string> seen_;
};

void check_coverage(const std::vector<Entry>& entries, std::uint64_t data_size) {
  std::vector<const Entry*> by_offset;
  by_offset.reserve(entries.size());
  for (const Entry& entry : entries) {
    by_offset.push_back(&entry);
  }
  std::ranges::sort(by_offset, {}, [](const Entry* e) { return std::pair(e->begin, e->end); });
  std::uint64_t covered = 0;
  for (const Entry* entry : by_offset) {
    if (entry->begin != covered) {
      malformed(fmt::format("tensor {} {}", quote(entry->key),
                            entry->begin < covered ? "overlaps another" : "follows a gap"));
    }
    covered = entry->end;
  }
  if (covered != data_size) {
    malformed(fmt::format("{}: its tensors take {} bytes, and it has {}",
                          covered > data_size ? "it is truncated" : "it is too long", covered,
                          data_size));
  }
}

std::string json_string(const std::string& text) {
  try {
    return Json(text).dump();
  } catch (const Json::exception&) {
    throw Error(ErrorCode::Unsupported, quote(text) + " is not UTF-8, which safetensors requires");
  }
}

}  // namespace

Header parse_header(std::string_view json, std::uint64_t data_size) {
  Collector collector;
  try {
    std::ignore = Json::parse(json, std::ref(collector));
  } catch (const Json::exception& error) {
    malformed("its header is not valid: " + quote(error.what()));
  }
  Header header = collector.take();
  check_coverage(header.entries, data_size);
  return header;
}

std::string encode_header(std::span<const FlatTensor> tensors, const Metadata& metadata) {
  std::vector<std::string> pairs;
  for (const auto& [key, value] : metadata) {
    pairs.push_back(json_string(key) + ":" + json_string(value));
  }
  std::string json = fmt::format("{{\"{}\":{{{}}}", kMetadataKey, fmt::join(pairs, ","));
  std::uint64_t offset = 0;
  for (const FlatTensor& tensor : tensors) {
    if (tensor.key == kMetadataKey) {
      throw Error(ErrorCode::Unsupported, "safetensors reserves the name " + quote(tensor.key));
    }
    const FileType type = file_type_of(tensor.info);
    const std::uint64_t begin = offset;
    offset += byte_size(tensor.info.dtype, tensor.info.shape);
    json +=
        fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                    json_string(tensor.key), type.dtype, fmt::join(type.shape, ","), begin, offset);
  }
  json += '}';
  json.resize((json.size() + 7) / 8 * 8, ' ');
  if (json.size() > kLongestHeader) {
    throw Error(ErrorCode::Unsupported, "there are too many tensors for one safetensors file");
  }
  const auto length = std::bit_cast<std::array<char, 8>>(std::uint64_t{json.size()});
  return std::string(length.begin(), length.end()) + json;
}

}  // namespace ckptdb::formats::safetensors
