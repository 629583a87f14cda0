/// @file
/// Named flags, numbers, strings and lists, which describe a snapshot or a tensor.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace ckptdb {

using Property = std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>,
                              std::vector<double>, std::vector<std::string>>;

/// A snapshot's properties (metrics among them), or a tensor's attributes.
using Properties = std::map<std::string, Property, std::less<>>;

}  // namespace ckptdb
