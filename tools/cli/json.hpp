#pragma once

// What the commands print with --json. The text is indented, has its keys sorted, and is all ASCII,
// so that it is as safe on a terminal as in a pipe. Nothing here parses JSON.

#include <concepts>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ckptdb/maintenance.hpp"

namespace ckptdb::cli {

/// One JSON value, which is null by default. Braces around pairs make an object.
struct Json {
  using Array = std::vector<Json>;
  using Object = std::map<std::string, Json>;

  Json() = default;
  Json(bool flag) : value(flag) {}
  Json(std::signed_integral auto number) : value(std::int64_t{number}) {}
  Json(std::unsigned_integral auto number) : value(std::uint64_t{number}) {}
  Json(double number) : value(number) {}
  Json(const char* text) : value(std::string(text)) {}
  Json(std::string_view text) : value(std::string(text)) {}
  Json(std::string text) : value(std::move(text)) {}
  Json(Array items) : value(std::move(items)) {}
  Json(Object members) : value(std::move(members)) {}
  Json(std::initializer_list<Object::value_type> members) : value(Object(members)) {}
  template <typename T>
  Json(const std::vector<T>& items) : value(Array(items.begin(), items.end())) {}
  template <typename T>
  Json(const std::optional<T>& item) : Json(item ? Json(*item) : Json()) {}

  /// A member of an object, which is added if it is missing.
  Json& operator[](const std::string& key) { return std::get<Object>(value)[key]; }

  /// Bytes that are not UTF-8 become U+FFFD, and a number that is not finite becomes null.
  [[nodiscard]] std::string text() const;

  std::variant<std::monostate, bool, std::int64_t, std::uint64_t, double, std::string, Array,
               Object>
      value;
};

/// NaN and the infinities, which JSON lacks, become the strings "nan", "inf" and "-inf".
[[nodiscard]] Json json_of(double number);
[[nodiscard]] Json json_of(const Properties& properties);
[[nodiscard]] Json json_of(const SnapshotInfo& info);
[[nodiscard]] Json json_of(const TensorInfo& tensor);
[[nodiscard]] Json json_of(const SnapshotUsage& usage);

void print_json(const Json& json);

}  // namespace ckptdb::cli
