#pragma once

#include <optional>
#include <span>
#include <string>

#include "handles.hpp"
#include "status.hpp"

// Between C's types and the C++ API's. Each throws InvalidArgument or Unsupported.

namespace ckptdb::c {

/// The pointer may be null if there are no items.
template <typename T>
[[nodiscard]] std::span<T> span_of(T* items, std::size_t count, const char* argument) {
  return count == 0 ? std::span<T>() : std::span(required(items, argument), count);
}

[[nodiscard]] inline std::optional<std::string> optional_text(const char* text) {
  return text != nullptr ? std::optional<std::string>(text) : std::nullopt;
}

[[nodiscard]] Slice slice_of(const ckptdb_range* ranges, std::size_t count);
[[nodiscard]] DType dtype_of(const ckptdb_tensor_type* type);
[[nodiscard]] Shape shape_of(const ckptdb_tensor_type* type);

/// It points into `info`.
[[nodiscard]] ckptdb_tensor_type type_of(const TensorInfo& info);
[[nodiscard]] ckptdb_mapping* handle_of(const Mapping& mapping);

inline void give_id(const SnapshotInfo& info, std::uint64_t* id) {
  if (id != nullptr) {
    *id = info.id;
  }
}

}  // namespace ckptdb::c
