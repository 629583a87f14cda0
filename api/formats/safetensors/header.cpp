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

namespace ckptdb::formats::safetensors {
namespace {

using Json = nlohmann::json;

/// safetensors counts the values of a 4- or 6-bit tensor, and ckptdb the items that pack them.
struct FileType {
  std::string dtype;
  Shape shape;
};

struct Row {
  std::string_view name;
  DType dtype;
  std::uint64_t values_per_item = 1;
};

constexpr auto kRows = std::to_array<Row>({
    {"BOOL", DType::Bool},
    {"U8", DType::UInt8},
    {"U16", DType::UInt16},
    {"U32", DType::UInt32},
    {"U64", DType::UInt64},
    {"I8", DType::Int8},
    {"I16", DType::Int16},
    {"I32", DType::Int32},
    {"I64", DType::Int64},
    {"F16", DType::Float16},
    {"BF16", DType::BFloat16},
    {"F32", DType::Float32},
    {"F64", DType::Float64},
    {"C64", DType::Complex64},
    {"F8_E4M3", DType::Float8E4M3Fn},
    {"F8_E4M3FNUZ", DType::Float8E4M3Fnuz},
    {"F8_E5M2", DType::Float8E5M2},
    {"F8_E5M2FNUZ", DType::Float8E5M2Fnuz},
    {"F8_E8M0", DType::Float8E8M0Fnu},
    {"F4", DType::Float4E2M1FnX2, 2},
    {"F6_E2M3", DType::Float6E2M3FnX4, 4},
    {"F6_E3M2", DType::Float6E3M2FnX4, 4},
});

/// Keeps the shape of a packed tensor whose rows do not end on a byte, and so is stored flat.
constexpr std::string_view kUnpackedShape = "unpacked_shape";

/// A tensor with no data yet. Throws Unsupported for an unknown dtype, and InvalidArgument for a
/// shape that is too large or does not end on a byte.
Tensor tensor_of(const FileType& type) {
  const auto* row = std::ranges::find(kRows, type.dtype, &Row::name);
  if (row == kRows.end()) {
    throw Error(ErrorCode::Unsupported, fmt::format("the dtype {} is unknown", quote(type.dtype)));
  }
  Tensor tensor{.dtype = row->dtype, .shape = type.shape};
  const std::uint64_t values = byte_size(DType::UInt8, type.shape);
  if (values % row->values_per_item != 0) {
    throw Error(ErrorCode::InvalidArgument, "its values do not fill whole bytes");
  }
  if (row->values_per_item > 1 && type.shape.back() % row->values_per_item == 0) {
    tensor.shape.back() /= row->values_per_item;
  } else if (row->values_per_item > 1) {
    tensor.shape = {values / row->values_per_item};
    tensor.attributes.emplace(kUnpackedShape,
                              std::vector<std::int64_t>(type.shape.begin(), type.shape.end()));
  }
  return tensor;
}

/// Throws Unsupported if safetensors has no such dtype.
FileType file_type_of(const TensorInfo& tensor) {
  const auto* row = std::ranges::find(kRows, tensor.dtype, &Row::dtype);
  if (row == kRows.end()) {
    throw Error(ErrorCode::Unsupported, fmt::format("{} is {}, which safetensors cannot hold",
                                                    quote(tensor.name), dtype_name(tensor.dtype)));
  }
  FileType type{std::string(row->name), tensor.shape};
  if (row->values_per_item == 1) {
    return type;
  }
  if (type.shape.empty()) {
    type.shape = {1};
  }
  type.shape.back() *= row->values_per_item;
  if (const auto kept = tensor.attributes.find(kUnpackedShape); kept != tensor.attributes.end()) {
    if (const auto* lengths = std::get_if<std::vector<std::int64_t>>(&kept->second)) {
      const Shape unpacked(lengths->begin(), lengths->end());
      if (byte_size(DType::UInt8, unpacked) == byte_size(DType::UInt8, type.shape)) {
        type.shape = unpacked;
      }
    }
  }
  return type;
}

constexpr std::string_view kMetadataKey = "__metadata__";

Shape numbers_in(const Json& entry, const char* field) {
  const auto found = entry.find(field);
  if (found == entry.end() || !found->is_array() ||
      !std::all_of(found->begin(), found->end(), std::mem_fn(&Json::is_number_unsigned))) {
    malformed("\"{}\" is not a list of whole numbers", field);
  }
  return found->get<Shape>();
}

Entry parse_entry(const std::string& key, const Json& json) {
  try {
    const Shape offsets = numbers_in(json, "data_offsets");
    Tensor tensor = tensor_of({json.value("dtype", ""), numbers_in(json, "shape")});
    const std::uint64_t size = byte_size(tensor.dtype, tensor.shape);
    if (offsets.size() != 2 || offsets[0] > offsets[1] || offsets[1] - offsets[0] != size) {
      malformed("its shape takes {} bytes, but its offsets are [{}]", size,
                fmt::join(offsets, ", "));
    }
    return {key, std::move(tensor), offsets[0], offsets[1]};
  } catch (const Error& error) {
    throw Error(error.code() == ErrorCode::Unsupported ? error.code() : ErrorCode::Corruption,
                fmt::format("tensor {}: {}", quote(key), error.what()));
  }
}

/// Takes each tensor as the parser completes it, so that a large header is never held as a tree.
class EntryCollector {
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
      malformed("the entry {} is too long or too deep", quote(key_));
    }
    return true;
  }

  Header take() { return std::move(header_); }

 private:
  void start(std::string key) {
    key_ = std::move(key);
    events_ = 0;
    if (!seen_.insert(key_).second) {
      malformed("it lists {} twice", quote(key_));
    }
  }

  void finish(const Json& parsed) {
    if (key_ == kMetadataKey && parsed.is_null()) {
      return;
    }
    if (!parsed.is_object()) {
      malformed("the entry {} is not a JSON object", quote(key_));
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
      malformed("tensor {} {}", quote(entry->key),
                entry->begin < covered ? "overlaps another" : "follows a gap");
    }
    covered = entry->end;
  }
  if (covered != data_size) {
    malformed("{}: its tensors take {} bytes, and it has {}",
              covered > data_size ? "it is truncated" : "it is too long", covered, data_size);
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
  EntryCollector collector;
  try {
    std::ignore = Json::parse(json, std::ref(collector));
  } catch (const Json::exception& error) {
    malformed("its header is not valid: {}", quote(error.what()));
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
