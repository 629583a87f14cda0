#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/flat_tensors.hpp"

// The JSON that starts a safetensors file.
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

/// Checks that the tensors fill the `data_size` bytes after the header, with no gap or overlap.
/// Throws Corruption or Unsupported.
[[nodiscard]] Header parse_header(std::string_view json, std::uint64_t data_size);

/// The length and the padded JSON, for tensors that follow in this order. Throws Unsupported.
[[nodiscard]] std::string encode_header(std::span<const FlatTensor> tensors,
                                        const Metadata& metadata);

}  // namespace ckptdb::formats::safetensors
