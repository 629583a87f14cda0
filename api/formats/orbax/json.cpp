#include "orbax/json.hpp"

#include <algorithm>

namespace ckptdb::formats::orbax {
namespace {

constexpr std::uint64_t kLongestFile = 256U << 20U;
constexpr std::uint64_t kDeepest = 128;

/// The parser keeps no stack, but copying or walking what it makes does.
void check_depth(const Json& json, std::uint64_t depth) {
  if (depth > kDeepest) {
    unsupported("its JSON is nested too deeply");
  }
  if (json.is_structured()) {
    for (const Json& child : json) {
      check_depth(child, depth + 1);
    }
  }
}

}  // namespace

Json parse_json(const Blob& file) {
  Json json = reading_json([&] { return Json::parse(file.text(kLongestFile)); });
  check_depth(json, 0);
  return json;
}

Value value_of(const Json& json) {
  if (json.is_object()) {
    Dict entries;
    for (const auto& entry : json.items()) {
      entries.emplace_back(entry.key(), value_of(entry.value()));
    }
    return entries;
  }
  if (json.is_array()) {
    List items;
    std::transform(json.begin(), json.end(), std::back_inserter(items), value_of);
    return items;
  }
  if (json.is_number_unsigned()) {
    std::string bytes;
    append_fixed(bytes, json.get<std::uint64_t>());
    return BigInt{copy_of(bytes + '\0')};
  }
  return json.is_string()           ? Value(json.get<std::string>())
         : json.is_boolean()        ? Value(json.get<bool>())
         : json.is_number_integer() ? Value(json.get<std::int64_t>())
         : json.is_number()         ? Value(json.get<double>())
                                    : Value();
}

}  // namespace ckptdb::formats::orbax
