#pragma once

// What the C functions share: the C++ objects behind the handles, and the conversion of arguments.
// Work that may throw runs inside guarded(), so no exception ever reaches a C caller.

#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ckptdb/c_api.h"
#include "ckptdb/ckptdb.hpp"

struct ckptdb_properties {
  ckptdb::Properties values;
};

struct ckptdb_store {
  ckptdb::Store store;
};

struct ckptdb_snapshot {
  ckptdb::Snapshot snapshot;
  ckptdb_properties properties{snapshot.info().properties};
  // Listed on demand, since reading one tensor must not cost as much as all the names do.
  mutable std::mutex names_mutex{};
  mutable std::vector<std::string> names{};
  mutable std::vector<const char*> name_pointers{};
};

struct ckptdb_transaction {
  ckptdb::Transaction transaction;
  ckptdb_properties properties{transaction.properties()};
};

struct ckptdb_mapping {
  ckptdb::Mapping mapping;
  ckptdb_tensor_type type;
};

namespace ckptdb::c {

/// Records the exception that is being handled as the thread's last failure.
[[nodiscard]] ckptdb_status status_of_current_exception() noexcept;

template <typename Work>
[[nodiscard]] ckptdb_status guarded(const Work& work) noexcept {
  try {
    work();
    return CKPTDB_OK;
  } catch (...) {
    return status_of_current_exception();
  }
}

template <typename T>
T* required(T* pointer, const char* argument) {
  if (pointer == nullptr) {
    throw Error(ErrorCode::InvalidArgument, std::string(argument) + " must not be NULL");
  }
  return pointer;
}

// Between C's types and the C++ API's. Each throws InvalidArgument or Unsupported.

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
