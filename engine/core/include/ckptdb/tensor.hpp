/// @file
/// Tensors as the caller holds them (Tensor) and as a snapshot holds them (TensorInfo), and slices.
/// None of these types owns a tensor's data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ckptdb/dtype.hpp"
#include "ckptdb/export.hpp"
#include "ckptdb/properties.hpp"

namespace ckptdb {

class DeviceAccess;

using Shape = std::vector<std::uint64_t>;

/// Bytes from one item to the next along each dimension. They may be zero or negative.
using Strides = std::vector<std::int64_t>;

/// Bytes in a tensor. Throws InvalidArgument past the limits on rank and size.
[[nodiscard]] CKPTDB_API std::uint64_t byte_size(DType dtype, const Shape& shape);

/// Items in the caller's memory, which must stay valid for each call that is given them.
struct Memory {
  const std::byte* data = nullptr;  ///< The item at index (0, ..., 0).
  Strides strides{};                ///< Empty means row-major.
  bool writable = false;            ///< Whether a read may fill this memory.
  bool big_endian = false;
  bool untouched = false;  ///< Just allocated, so a read may ask for huge pages under it.
  /// The memory stays valid and unchanged until an asynchronous save ends, so is not staged.
  bool stable = false;
  /// An asynchronous save reads the memory after the caller has gone on, and might have freed it.
  /// Row-major memory of the host is then read in a way that throws Conflict, and cannot crash.
  bool late = false;
  /// Set by a language binding if `data` is an address on a GPU, which is little-endian.
  std::shared_ptr<DeviceAccess> device{};
};

/// Fills `out` with a tensor's row-major, little-endian bytes from `offset` on. A save calls it
/// from several threads at once, in no fixed order, and fails with whatever it throws.
using ByteSource = std::function<void(std::uint64_t offset, std::span<std::byte> out)>;

/// A tensor that the caller holds: something to save, or somewhere to read into.
struct CKPTDB_API Tensor {
  DType dtype = DType::UInt8;
  Shape shape{};
  std::variant<Memory, ByteSource> data{};
  std::string kind{};  ///< The type that a binding returns, such as "torch.Tensor".
  Properties attributes{};

  /// Row-major `bytes` as a tensor. Throws InvalidArgument unless they fit `shape` exactly.
  [[nodiscard]] static Tensor view(DType dtype, Shape shape, std::span<const std::byte> bytes);
  /// The same, and a read may fill `bytes`.
  [[nodiscard]] static Tensor view(DType dtype, Shape shape, std::span<std::byte> bytes);
};

/// A tensor that a snapshot holds.
struct TensorInfo {
  std::string name{};
  std::string tied_to{};  ///< The name that holds this tensor's data: `name` itself unless tied.
  DType dtype = DType::UInt8;
  Shape shape{};
  std::string kind{};
  Properties attributes{};

  bool operator==(const TensorInfo&) const = default;
};

/// Every `step`-th index from `start` up to, but not including, `stop`.
struct Range {
  std::uint64_t start = 0;
  std::uint64_t stop = 0;
  std::uint64_t step = 1;
};

/// One range for each leading dimension. The other dimensions are taken whole.
using Slice = std::vector<Range>;

}  // namespace ckptdb
