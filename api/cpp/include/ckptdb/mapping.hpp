/// @file
/// A tensor that is mapped from a store's files. Writing to the mapping never changes those files.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "ckptdb/export.hpp"
#include "ckptdb/tensor.hpp"

namespace ckptdb {

namespace engine {
struct MappedTensor;
}

/// A tensor's bytes, paged in from the store as they are touched. Copies share the same memory,
/// which stays valid, and keeps its snapshot pinned, until the last copy is destroyed.
class CKPTDB_API Mapping {
 public:
  [[nodiscard]] const TensorInfo& info() const noexcept;

  /// Row-major, little-endian and aligned to 64 bytes. Writes stay private to this mapping, and
  /// reach the store only if the mapping belongs to a Transaction that then commits.
  [[nodiscard]] std::span<std::byte> bytes() const noexcept;

 private:
  friend class Snapshot;
  friend class Transaction;

  explicit Mapping(std::shared_ptr<engine::MappedTensor> tensor) : tensor_(std::move(tensor)) {}

  std::shared_ptr<engine::MappedTensor> tensor_;
};

}  // namespace ckptdb
