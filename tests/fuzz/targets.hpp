#pragma once

#include <filesystem>
#include <initializer_list>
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

using FuzzTargets = std::map<std::string, FuzzTarget>;

[[nodiscard]] const FuzzTargets& fuzz_targets();

// For the targets themselves.

[[nodiscard]] FuzzTargets store_targets();
[[nodiscard]] FuzzTargets foreign_targets();
[[nodiscard]] FuzzTargets foreign_container_targets();
[[nodiscard]] const std::filesystem::path& fuzz_folder();
/// An input of several parts, each after its length.
[[nodiscard]] Bytes blobs_in_a_row(std::initializer_list<std::span<const std::byte>> blobs);

}  // namespace ckptdb::test
