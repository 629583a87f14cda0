#pragma once

// Parses and encodes the JSON header of a safetensors file. The tensors of a parsed header fill the
// data after it exactly, with no gap or overlap.

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/flat_tensors.hpp"

namespace ckptdb::formats::safetensors {

/// The reference implementation's own limit.
inline constexpr std::uint64_t kLongestHeader = 100'000'000;

using Metadata = std::map<std::string, std::string>;

struct Entry {
  std::string key;
  Tensor tensor;        ///< With no data yet.
  std::uint64_t begin;  ///< From the end of the header.
  std::uint64_t end;
};

struct Header {
  std::vector<Entry> entries;
  Metadata metadata;
};

/// `data_size` bytes follow the header. Throws Corruption or Unsupported.
[[nodiscard]] Header parse_header(std::string_view json, std::uint64_t data_size);

/// The length and the padded JSON, for tensors that follow in this order. Throws Unsupported.
[[nodiscard]] std::string encode_header(std::span<const FlatTensor> tensors,
                                        const Metadata& metadata);

}  // namespace ckptdb::formats::safetensors
