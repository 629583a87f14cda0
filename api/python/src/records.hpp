#pragma once

// Text, properties and plain records, between Python and C++. All need the GIL.

#include <nanobind/nanobind.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ckptdb/ckptdb.hpp"

namespace ckptdb::python {

namespace nb = nanobind;

/// Takes a new reference from the C API, or throws the exception that it set.
[[nodiscard]] nb::object checked(PyObject* result);

// UTF-8, with lone surrogates passed through so that every str survives.
[[nodiscard]] std::string to_text(nb::handle text);
[[nodiscard]] std::optional<std::string> to_optional_text(nb::handle text);
[[nodiscard]] nb::object from_text(std::string_view text);
[[nodiscard]] std::vector<std::string> to_texts(nb::handle texts);
[[nodiscard]] nb::list from_texts(const std::vector<std::string>& texts);

// A message may quote a path, which need not be UTF-8.
[[nodiscard]] nb::object from_message(std::string_view message);
[[nodiscard]] nb::list from_messages(const std::vector<std::string>& messages);

[[nodiscard]] Bytes to_bytes(nb::handle bytes);
[[nodiscard]] nb::bytes from_bytes(const Bytes& bytes);

/// The values are already of the built-in types that a Property can hold.
[[nodiscard]] Properties to_properties(const nb::dict& properties);
[[nodiscard]] nb::dict from_properties(const Properties& properties);

// Both take the name that Python uses, and throw for an unknown name.
[[nodiscard]] DType to_dtype(std::string_view name);
[[nodiscard]] Encoding to_encoding(nb::handle name);

// Tuples of the fields of ckptdb.SnapshotInfo and ckptdb._layout.TensorInfo.
[[nodiscard]] nb::tuple from_info(const SnapshotInfo& info);
[[nodiscard]] nb::tuple from_info(const TensorInfo& info);

}  // namespace ckptdb::python
