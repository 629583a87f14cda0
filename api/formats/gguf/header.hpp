#pragma once

// The part of a GGUF file that comes before its tensors' data. Each value of its metadata stays as
// the bytes that were read, so an export reproduces it exactly.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/blob.hpp"

namespace ckptdb::formats::gguf {

inline constexpr std::string_view kMagic = "GGUF";

/// How a tensor's values are stored. A quantized type packs a block of them with their scales.
struct TensorType {
  std::uint32_t code;
  std::string_view name;
  std::optional<DType> dtype;  ///< Nothing if it is quantized.
  std::uint64_t block_values = 1;
  std::uint64_t block_bytes = 0;

  /// Null if GGUF has no such type.
  [[nodiscard]] static const TensorType* of(DType dtype);
};

struct Entry {
  std::string key;
  std::string encoded;  ///< The value's type, and then the value.

  [[nodiscard]] static Entry of(std::string key, std::uint32_t number);
  /// Nothing for an array.
  [[nodiscard]] std::optional<Property> scalar() const;
};

struct TensorEntry {
  std::string name;
  const TensorType* type;
  /// Outermost first, as a snapshot has it. The last length of a quantized tensor counts bytes.
  Shape shape;
  std::uint64_t offset = 0;  ///< From the start of the data.

  [[nodiscard]] DType dtype() const { return type->dtype.value_or(DType::UInt8); }
};

struct Header {
  std::uint32_t version = 3;
  std::vector<Entry> metadata{};
  std::vector<TensorEntry> tensors{};

  /// Throws Corruption or Unsupported.
  [[nodiscard]] static Header read(Cursor& in);
  [[nodiscard]] std::string encode() const;

  /// Throws Corruption if the key holds something else.
  [[nodiscard]] std::optional<std::int64_t> integer(std::string_view key) const;
  /// Of the data, and of each tensor in it.
  [[nodiscard]] std::uint64_t alignment() const;
};

}  // namespace ckptdb::formats::gguf
