#include "records.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "ckptdb/internal/quote.hpp"

namespace ckptdb::python {
namespace {

Property to_property(nb::handle value) {
  if (nb::isinstance<nb::bool_>(value)) {
    return nb::cast<bool>(value);
  }
  if (nb::isinstance<nb::int_>(value)) {
    return nb::cast<std::int64_t>(value);
  }
  if (nb::isinstance<nb::float_>(value)) {
    return nb::cast<double>(value);
  }
  if (nb::isinstance<nb::str>(value)) {
    return to_text(value);
  }
  if (nb::len(value) == 0 || nb::isinstance<nb::int_>(value[0])) {
    return nb::cast<std::vector<std::int64_t>>(value);
  }
  if (nb::isinstance<nb::float_>(value[0])) {
    return nb::cast<std::vector<double>>(value);
  }
  return to_texts(value);
}

struct FromProperty {
  nb::object operator()(const std::string& text) const { return from_text(text); }
  nb::object operator()(const std::vector<std::string>& texts) const { return from_texts(texts); }
  template <typename T>
  nb::object operator()(const T& numbers) const {
    return nb::cast(numbers);
  }
};

}  // namespace

nb::object checked(PyObject* result) {
  if (result == nullptr) {
    throw nb::python_error();
  }
  return nb::steal(result);
}

std::string to_text(nb::handle text) {
  if (!nb::isinstance<nb::str>(text)) {
    throw Error(ErrorCode::Unsupported,
                std::string("a name must be a str, not ") + nb::inst_name(text).c_str());
  }
  const nb::bytes encoded(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass")));
  return {encoded.c_str(), encoded.size()};
}

std::optional<std::string> to_optional_text(nb::handle text) {
  return text.is_none() ? std::nullopt : std::optional(to_text(text));
}

nb::object from_text(std::string_view text) {
  return checked(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogatepass"));
}

std::vector<std::string> to_texts(nb::handle texts) {
  std::vector<std::string> converted;
  for (const nb::handle text : texts) {
    converted.push_back(to_text(text));
  }
  return converted;
}

nb::list from_texts(const std::vector<std::string>& texts) {
  nb::list converted;
  for (const std::string& text : texts) {
    converted.append(from_text(text));
  }
  return converted;
}

nb::object from_message(std::string_view message) {
  return checked(PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()),
                                      "backslashreplace"));
}

nb::list from_messages(const std::vector<std::string>& messages) {
  nb::list converted;
  for (const std::string& message : messages) {
    converted.append(from_message(message));
  }
  return converted;
}

Bytes to_bytes(nb::handle bytes) {
  const auto given = nb::borrow<nb::bytes>(bytes);
  const auto* data = static_cast<const std::byte*>(given.data());
  return {data, data + given.size()};
}

nb::bytes from_bytes(const Bytes& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

Properties to_properties(const nb::dict& properties) {
  Properties converted;
  for (const auto [name, value] : properties) {
    converted.emplace(to_text(name), to_property(value));
  }
  return converted;
}

nb::dict from_properties(const Properties& properties) {
  nb::dict converted;
  for (const auto& [name, value] : properties) {
    converted[from_text(name)] = std::visit(FromProperty(), value);
  }
  return converted;
}

DType to_dtype(std::string_view name) {
  const auto known = find_dtype(name);
  if (!known) {
    throw Error(ErrorCode::Unsupported, "the dtype " + quote(name) + " cannot be stored");
  }
  return *known;
}

Encoding to_encoding(nb::handle name) {
  if (name.equal(nb::str("auto"))) {
    return Encoding::Auto;
  }
  if (name.equal(nb::str("raw"))) {
    return Encoding::Raw;
  }
  if (name.equal(nb::str("packed"))) {
    return Encoding::Packed;
  }
  throw Error(
      ErrorCode::InvalidArgument,
      std::string("encoding must be 'auto', 'raw' or 'packed', not ") + nb::repr(name).c_str());
}

nb::tuple from_info(const SnapshotInfo& info) {
  return nb::make_tuple(info.id, info.parent, from_text(info.branch), info.step,
                        std::chrono::duration<double>(info.time.time_since_epoch()).count(),
                        from_properties(info.properties), from_texts(info.tags),
                        info.bytes_written);
}

nb::tuple from_info(const TensorInfo& info) {
  return nb::make_tuple(from_text(info.name), from_text(info.tied_to),
                        from_text(dtype_name(info.dtype)), item_size(info.dtype),
                        nb::tuple(nb::cast(info.shape)), from_text(info.kind),
                        from_properties(info.attributes));
}

}  // namespace ckptdb::python
