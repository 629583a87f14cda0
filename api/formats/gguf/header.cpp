#include "gguf/header.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_set>

namespace ckptdb::formats::gguf {
namespace {

constexpr auto kTypes = std::to_array<TensorType>({
    {0, "F32", DType::Float32},
    {1, "F16", DType::Float16},
    {2, "Q4_0", std::nullopt, 32, 18},
    {3, "Q4_1", std::nullopt, 32, 20},
    {6, "Q5_0", std::nullopt, 32, 22},
    {7, "Q5_1", std::nullopt, 32, 24},
    {8, "Q8_0", std::nullopt, 32, 34},
    {9, "Q8_1", std::nullopt, 32, 40},
    {10, "Q2_K", std::nullopt, 256, 84},
    {11, "Q3_K", std::nullopt, 256, 110},
    {12, "Q4_K", std::nullopt, 256, 144},
    {13, "Q5_K", std::nullopt, 256, 176},
    {14, "Q6_K", std::nullopt, 256, 210},
    {15, "Q8_K", std::nullopt, 256, 292},
    {16, "IQ2_XXS", std::nullopt, 256, 66},
    {17, "IQ2_XS", std::nullopt, 256, 74},
    {18, "IQ3_XXS", std::nullopt, 256, 98},
    {19, "IQ1_S", std::nullopt, 256, 50},
    {20, "IQ4_NL", std::nullopt, 32, 18},
    {21, "IQ3_S", std::nullopt, 256, 110},
    {22, "IQ2_S", std::nullopt, 256, 82},
    {23, "IQ4_XS", std::nullopt, 256, 136},
    {24, "I8", DType::Int8},
    {25, "I16", DType::Int16},
    {26, "I32", DType::Int32},
    {27, "I64", DType::Int64},
    {28, "F64", DType::Float64},
    {29, "IQ1_M", std::nullopt, 256, 56},
    {30, "BF16", DType::BFloat16},
    {34, "TQ1_0", std::nullopt, 256, 54},
    {35, "TQ2_0", std::nullopt, 256, 66},
    {39, "MXFP4", std::nullopt, 32, 17},
    {40, "NVFP4", std::nullopt, 64, 36},
    {41, "Q1_0", std::nullopt, 128, 18},
});

enum class ValueType : std::uint32_t {
  UInt8,
  Int8,
  UInt16,
  Int16,
  UInt32,
  Int32,
  Float32,
  Bool,
  String,
  Array,
  UInt64,
  Int64,
  Float64
};

/// By ValueType. A string and an array have no fixed size.
constexpr std::array<std::uint64_t, 13> kValueBytes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

constexpr std::uint64_t kLongestHeader = 256U << 20U;
constexpr std::uint64_t kMostEntries = 1'000'000;
constexpr int kDeepestArray = 16;

void check_length(const Cursor& in) {
  if (in.position() > kLongestHeader) {
    unsupported("its header takes over {} bytes", kLongestHeader);
  }
}

std::string read_name(Cursor& in) {
  const auto size = in.fixed<std::uint64_t>();
  if (size > limits::kNameBytes) {
    malformed("a name in it takes {} bytes", size);
  }
  std::string name = in.text(size);
  if (!is_utf8(name)) {
    malformed("a name in it is not UTF-8");
  }
  return name;
}

void append_name(std::string& out, const std::string& name) {
  append_fixed(out, std::uint64_t{name.size()});
  out += name;
}

void skip_values(Cursor& in, ValueType type, std::uint64_t count, int depth) {
  if (type > ValueType::Float64) {
    malformed("a value in it has the type {}", static_cast<std::uint32_t>(type));
  }
  if (depth > kDeepestArray) {
    unsupported("its arrays are nested too deeply");
  }
  if (const std::uint64_t size = kValueBytes.at(static_cast<std::size_t>(type)); size > 0) {
    in.skip(std::min(count, limits::kTensorBytes) * size);
    count = 0;
  }
  for (; check_length(in), count > 0; --count) {
    if (type == ValueType::String) {
      in.skip(in.fixed<std::uint64_t>());
    } else {
      const auto item_type = in.fixed<ValueType>();
      skip_values(in, item_type, in.fixed<std::uint64_t>(), depth + 1);
    }
  }
}

Entry read_entry(Cursor& in) {
  std::string key = read_name(in);
  const std::uint64_t start = in.position();
  skip_values(in, in.fixed<ValueType>(), 1, 0);
  return {std::move(key), in.blob().part(start, in.position() - start).text(kLongestHeader)};
}

TensorEntry read_tensor_entry(Cursor& in) {
  std::string name = read_name(in);
  const auto rank = in.fixed<std::uint32_t>();
  if (rank > limits::kRank) {
    malformed("{} has {} dimensions", quote(name), rank);
  }
  Shape shape(rank);
  std::generate(shape.rbegin(), shape.rend(), [&] { return in.fixed<std::uint64_t>(); });
  const auto code = in.fixed<std::uint32_t>();
  const auto* type = std::ranges::find(kTypes, code, &TensorType::code);
  if (type == kTypes.end()) {
    unsupported("{} has the type {}, which is unknown", quote(name), code);
  }
  if (!type->dtype) {
    if (shape.empty() || shape.back() % type->block_values != 0 ||
        shape.back() > limits::kTensorBytes) {
      malformed("the rows of {} are not whole blocks of {}", quote(name), type->name);
    }
    shape.back() = shape.back() / type->block_values * type->block_bytes;
  }
  check_length(in);
  return {std::move(name), type, std::move(shape), in.fixed<std::uint64_t>()};
}

}  // namespace

const TensorType* TensorType::of(DType dtype) {
  const auto* found = std::ranges::find(kTypes, std::optional(dtype), &TensorType::dtype);
  return found != kTypes.end() ? found : nullptr;
}

Entry Entry::of(std::string key, std::uint32_t number) {
  Entry entry{std::move(key), ""};
  append_fixed(entry.encoded, ValueType::UInt32);
  append_fixed(entry.encoded, number);
  return entry;
}

std::optional<Property> Entry::scalar() const {
  Cursor in(Blob::of_text(encoded));
  const auto integer = [&]<typename T>(T /*unused*/) {
    return static_cast<std::int64_t>(in.fixed<T>());
  };
  switch (in.fixed<ValueType>()) {
    case ValueType::UInt8:
      return integer(std::uint8_t{});
    case ValueType::Int8:
      return integer(std::int8_t{});
    case ValueType::UInt16:
      return integer(std::uint16_t{});
    case ValueType::Int16:
      return integer(std::int16_t{});
    case ValueType::UInt32:
      return integer(std::uint32_t{});
    case ValueType::Int32:
      return integer(std::int32_t{});
    case ValueType::Int64:
      return integer(std::int64_t{});
    case ValueType::UInt64: {
      const auto number = in.fixed<std::uint64_t>();
      return number <= INT64_MAX ? Property(static_cast<std::int64_t>(number))
                                 : std::to_string(number);
    }
    case ValueType::Float32:
      return double{in.fixed<float>()};
    case ValueType::Float64:
      return in.fixed<double>();
    case ValueType::Bool:
      return in.fixed<std::uint8_t>() != 0;
    case ValueType::String:
      return in.text(in.fixed<std::uint64_t>());
    default:
      return std::nullopt;
  }
}

Header Header::read(Cursor& in) {
  if (in.text(kMagic.size()) != kMagic) {
    malformed("it does not start as a GGUF file does");
  }
  Header header{in.fixed<std::uint32_t>()};
  if (header.version != 2 && header.version != 3) {
    unsupported(
        "{}", (header.version & UINT16_MAX) == 0
                  ? "it was written for a big-endian machine"
                  : fmt::format("it is of version {}, and only 2 and 3 are read", header.version));
  }
  const auto tensors = in.fixed<std::uint64_t>();
  const auto entries = in.fixed<std::uint64_t>();
  if (std::max(tensors, entries) > kMostEntries) {
    unsupported("it has over {} tensors or keys", kMostEntries);
  }
  std::unordered_set<std::string> keys;
  while (header.metadata.size() < entries) {
    if (const Entry& entry = header.metadata.emplace_back(read_entry(in));
        !keys.insert(entry.key).second) {
      malformed("it has the key {} twice", quote(entry.key));
    }
  }
  while (header.tensors.size() < tensors) {
    header.tensors.push_back(read_tensor_entry(in));
  }
  return header;
}

std::string Header::encode() const {
  std::string out(kMagic);
  append_fixed(out, version);
  append_fixed(out, std::uint64_t{tensors.size()});
  append_fixed(out, std::uint64_t{metadata.size()});
  for (const Entry& entry : metadata) {
    append_name(out, entry.key);
    out += entry.encoded;
  }
  for (const auto& [name, type, shape, offset] : tensors) {
    append_name(out, name);
    append_fixed(out, static_cast<std::uint32_t>(shape.size()));
    for (std::size_t dim = shape.size(); dim-- > 0;) {
      const bool counts_bytes = !type->dtype && dim + 1 == shape.size();
      append_fixed(out,
                   counts_bytes ? shape[dim] / type->block_bytes * type->block_values : shape[dim]);
    }
    append_fixed(out, type->code);
    append_fixed(out, offset);
  }
  return out;
}

std::optional<std::int64_t> Header::integer(std::string_view key) const {
  const auto entry = std::ranges::find(metadata, key, &Entry::key);
  if (entry == metadata.end()) {
    return std::nullopt;
  }
  const auto value = entry->scalar();
  if (!value || !std::holds_alternative<std::int64_t>(*value)) {
    malformed("{} is not an integer", quote(key));
  }
  return std::get<std::int64_t>(*value);
}

std::uint64_t Header::alignment() const {
  constexpr std::uint64_t kLargestAlignment = 1U << 24U;
  const auto bytes = static_cast<std::uint64_t>(integer("general.alignment").value_or(32));
  if (!std::has_single_bit(bytes) || bytes > kLargestAlignment) {
    malformed("its alignment is {}", bytes);
  }
  return bytes;
}

}  // namespace ckptdb::formats::gguf
