#pragma once

// Orbax's JSON files, with limits on their size and depth.

#include <nlohmann/json.hpp>

#include "common/blob.hpp"

namespace ckptdb::formats::orbax {

using Json = nlohmann::json;

/// Throws Corruption or Unsupported.
[[nodiscard]] Json parse_json(const Blob& file);

/// Runs `read`, and turns a missing key or a wrong type in any JSON into Corruption.
template <typename Read>
auto reading_json(const Read& read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    malformed("its JSON is not as expected: {}", quote(error.what()));
  }
}

/// The same data as a state tree.
[[nodiscard]] Value value_of(const Json& json);

}  // namespace ckptdb::formats::orbax
