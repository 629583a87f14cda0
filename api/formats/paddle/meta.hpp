#pragma once

#include <string>
#include <string_view>

#include "ckptdb/properties.hpp"

// A .meta file: the properties of a layer.

namespace ckptdb::formats::paddle {

/// Throws Corruption.
[[nodiscard]] Properties decode_meta(std::string_view message);
/// `message` with the values that `properties` has for its names.
[[nodiscard]] std::string update_meta(std::string_view message, const Properties& properties);

}  // namespace ckptdb::formats::paddle
