#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ckptdb/properties.hpp"

namespace ckptdb::formats::paddle {

struct Variable {
  std::vector<std::int64_t> dims;
  Properties attributes{};  ///< `stop_gradient` and `trainable`, if the program says.
};

/// Those whose values are saved, in the order that they are saved in.
using Variables = std::map<std::string, Variable>;

/// Of a .pdmodel or a .json. Throws Corruption or Unsupported.
[[nodiscard]] Variables variables_of(std::string_view program);

}  // namespace ckptdb::formats::paddle
