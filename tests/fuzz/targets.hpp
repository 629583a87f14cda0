#pragma once

#include <map>
#include <span>
#include <string>

#include "ckptdb/value.hpp"

namespace ckptdb::test {

/// One for each parser. A checksum would stop a fuzzer at the door, so each target gives its input
/// valid ones. A target may throw Error; anything else that happens is a finding.
struct FuzzTarget {
  void (*run)(std::span<const std::byte> input);
  /// A valid input, to start from.
  Bytes (*seed)();
};

[[nodiscard]] const std::map<std::string, FuzzTarget>& fuzz_targets();

}  // namespace ckptdb::test
