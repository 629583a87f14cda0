#include "npz/array_file.hpp"

#include <fmt/ranges.h>

#include <charconv>
#include <cstring>

#include "common/nodes.hpp"
#include "pickle/numpy.hpp"
#include "pickle/values.hpp"

namespace ckptdb::formats::npz {
namespace {

using pickle::NumpyType;

constexpr std::uint64_t kLongestHeader = 1U << 20U;
constexpr std::uint64_t kLongestText = 64U << 20U;

struct Header {
  std::string descr;  ///< Without its quotes, unless it is the list of a structured dtype.
  bool is_fortran;
  Shape shape;
};

/// The text from the value of a key on. The last is taken, since a field of a structured dtype,
/// which comes first, may have any name.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t at = header.rfind(fmt::format("'{}':", key));
  const std::size_t value =
      at != std::string_view::npos ? header.find_first_not_of(' ', at + key.size() + 3) : at;
  if (value == std::string_view::npos) {
    malformed("its header lacks {}", quote(key));
  }
  return header.substr(value);
}

Shape shape_in(std::string_view text) {
  const std::size_t end = text.find(')');
  if (!text.starts_with('(') || end == std::string_view::npos) {
    malformed("its shape is not a tuple");
  }
  Shape shape;
  // Python 2 ends a long integer with an L.
  for (std::size_t at = 1; (at = text.find_first_not_of(", L", at)) < end;) {
    const auto [next, error] = std::from_chars(&text[at], &text[end], shape.emplace_back());
    if (error != std::errc() || shape.size() > limits::kRank) {
      malformed("its shape is not a short tuple of lengths");
    }
    at = static_cast<std::size_t>(next - text.data());
  }
  return shape;
}

Header read_header(Cursor& in) {
  if (in.text(kArrayMagic.size()) != kArrayMagic) {
    malformed("it does not start as an array of NumPy does");
  }
  const auto version = in.fixed<std::uint8_t>();
  in.skip(1);
  const std::uint64_t size = version == 1 ? in.fixed<std::uint16_t>() : in.fixed<std::uint32_t>();
  if (version < 1 || version > 3 || size > kLongestHeader) {
    unsupported("it has a header of version {} and {} bytes", version, size);
  }
  const std::string header = in.text(size);
  const std::string_view descr = value_of(header, "descr");
  const std::string_view order = value_of(header, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) {
    malformed("its order is neither True nor False");
  }
  return {std::string(descr.starts_with('\'') ? descr.substr(1, descr.find('\'', 1) - 1)
                                              : descr.substr(0, descr.rfind(']') + 1)),
          order.starts_with("True"), shape_in(value_of(header, "shape"))};
}

/// NumPy pads each string with zeros.
std::optional<std::string> text_in_item(std::string_view item) {
  std::u32string letters(item.size() / sizeof(char32_t), 0);
  std::memcpy(letters.data(), item.data(), item.size());
  letters.erase(letters.find_last_not_of(U'\0') + 1);
  try {
    return Path(letters).native();
  } catch (const std::filesystem::filesystem_error&) {
    return std::nullopt;
  }
}

Value nested(std::span<const Value> items, std::span<const std::uint64_t> shape) {
  if (shape.empty()) {
    return items[0];
  }
  List rows;
  for (std::uint64_t row = 0, length = items.size() / shape[0]; row < shape[0]; ++row) {
    rows.push_back(nested(items.subspan(row * length, length), shape.subspan(1)));
  }
  return rows;
}

/// Nothing if it is not small, row-major text.
std::optional<Value> strings_in(const Blob& data, const Header& header) {
  const std::uint64_t count = byte_size(DType::UInt8, header.shape);
  if (!header.descr.starts_with("<U") || header.is_fortran || count == 0 || data.size < count ||
      data.size > kLongestText || header.shape.size() > 2) {
    return std::nullopt;
  }
  const std::uint64_t letters = data.size / count / sizeof(char32_t);
  if (header.descr != fmt::format("<U{}", letters) ||
      letters * sizeof(char32_t) * count != data.size) {
    malformed("its text is truncated, or does not fit its shape");
  }
  const std::string all = data.text(kLongestText);
  List strings;
  for (std::uint64_t at = 0; at < data.size; at += data.size / count) {
    auto text = text_in_item(std::string_view(all).substr(at, data.size / count));
    if (!text) {
      return std::nullopt;
    }
    strings.emplace_back(std::move(*text));
  }
  return nested(strings, header.shape);
}

Value objects_in(const Blob& data, const Header& header, const std::string& name) {
  Cursor in(data);
  const pickle::Pickle pickle(in);
  in.expect_end();
  const pickle::Object& array = pickle.root();
  // An array with no dimensions is how NumPy wraps a dict, or any other single object.
  const bool is_simple = header.descr == "|O" && header.shape.size() <= 1 && array.state != nullptr;
  const pickle::Object& wanted = !is_simple             ? array
                                 : header.shape.empty() ? array.state->at(4).at(0)
                                                        : array.state->at(4);
  return pickle::ValueMaker(pickle, data.size, pickle::Instances::KeepAsRecords)
      .make(wanted, {name});
}

}  // namespace

Value read_array(const Blob& file, const std::string& name) {
  Cursor in(file);
  const Header header = read_header(in);
  const Blob data = file.part(in.position(), in.left());
  if (const auto type = NumpyType::of_code(header.descr)) {
    if (data.size < byte_size(type->dtype, header.shape)) {
      malformed("it is truncated");
    }
    return type->array_of(data, header.shape, header.is_fortran);
  }
  if (header.descr == "|O" || header.descr.find("'|O'") != std::string::npos) {
    return objects_in(data, header, name);
  }
  if (auto strings = strings_in(data, header)) {
    return std::move(*strings);
  }
  const Value descr = is_utf8(header.descr) ? Value(header.descr) : copy_of(header.descr);
  return Tagged{std::string(kRecordTag),
                Dict{{"descr", descr},
                     {"fortran_order", header.is_fortran},
                     {"shape", tuple_of(header.shape)},
                     {"bytes", NumpyType{DType::UInt8}.array_of(data, {data.size}, false)}},
                std::string(kNumpyKind)};
}

void write_array(const TensorInfo& tensor, OutputFile& out) {
  constexpr std::size_t kAlignment = 64;
  const auto code = NumpyType::code_of(tensor.dtype);
  if (!code) {
    unsupported("{} is {}, which NumPy's files cannot hold{}", quote(tensor.name),
                dtype_name(tensor.dtype),
                tensor.dtype == DType::BFloat16 ? "; export with the dtype float32" : "");
  }
  std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", *code,
                  fmt::join(tensor.shape, ", "), tensor.shape.size() == 1 ? "," : "");
  std::string start = fmt::format("{}\1{}", kArrayMagic, '\0');
  header.append(-(start.size() + sizeof(std::uint16_t) + header.size() + 1) % kAlignment, ' ') +=
      '\n';
  append_fixed(start, static_cast<std::uint16_t>(header.size()));
  out.add(start + header);
  out.add(tensor);
}

}  // namespace ckptdb::formats::npz
