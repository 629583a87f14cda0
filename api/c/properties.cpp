#include "ckptdb/internal/quote.hpp"
#include "wrapper.hpp"

using namespace ckptdb::c;

namespace {

template <typename T>
const T& property_as(const ckptdb_properties* properties, const char* name, const char* type) {
  const auto found = required(properties, "properties")->values.find(required(name, "name"));
  if (found == properties->values.end()) {
    throw ckptdb::Error(ckptdb::ErrorCode::NotFound, "there is no property " + ckptdb::quote(name));
  }
  if (!std::holds_alternative<T>(found->second)) {
    throw ckptdb::Error(ckptdb::ErrorCode::InvalidArgument,
                        "the property " + ckptdb::quote(name) + " is not " + type);
  }
  return std::get<T>(found->second);
}

void set_property(ckptdb_properties* properties, const char* name, ckptdb::Property value) {
  required(properties, "properties")
      ->values.insert_or_assign(required(name, "name"), std::move(value));
}

}  // namespace

ckptdb_status ckptdb_properties_copy(const ckptdb_properties* properties,
                                     ckptdb_properties** copy) {
  return guarded([&] {
    required(copy, "copy");
    *copy = new ckptdb_properties(*required(properties, "properties"));
  });
}

void ckptdb_properties_close(ckptdb_properties* properties) { delete properties; }

const char* ckptdb_properties_next(const ckptdb_properties* properties, const char* previous) {
  if (properties == nullptr) {
    return nullptr;
  }
  const auto next =
      previous != nullptr ? properties->values.upper_bound(previous) : properties->values.begin();
  return next != properties->values.end() ? next->first.c_str() : nullptr;
}

ckptdb_property_type ckptdb_properties_type(const ckptdb_properties* properties, const char* name) {
  if (properties == nullptr || name == nullptr || !properties->values.contains(name)) {
    return CKPTDB_PROPERTY_MISSING;
  }
  const ckptdb::Property& value = properties->values.find(name)->second;
  return std::holds_alternative<std::int64_t>(value)  ? CKPTDB_PROPERTY_INT
         : std::holds_alternative<double>(value)      ? CKPTDB_PROPERTY_FLOAT
         : std::holds_alternative<std::string>(value) ? CKPTDB_PROPERTY_STRING
                                                      : CKPTDB_PROPERTY_OTHER;
}

ckptdb_status ckptdb_properties_get_int(const ckptdb_properties* properties, const char* name,
                                        int64_t* value) {
  return guarded(
      [&] { *required(value, "value") = property_as<std::int64_t>(properties, name, "an int"); });
}

ckptdb_status ckptdb_properties_get_float(const ckptdb_properties* properties, const char* name,
                                          double* value) {
  return guarded(
      [&] { *required(value, "value") = property_as<double>(properties, name, "a float"); });
}

ckptdb_status ckptdb_properties_get_string(const ckptdb_properties* properties, const char* name,
                                           const char** value) {
  return guarded([&] {
    *required(value, "value") = property_as<std::string>(properties, name, "a string").c_str();
  });
}

ckptdb_status ckptdb_properties_set_int(ckptdb_properties* properties, const char* name,
                                        int64_t value) {
  return guarded([&] { set_property(properties, name, value); });
}

ckptdb_status ckptdb_properties_set_float(ckptdb_properties* properties, const char* name,
                                          double value) {
  return guarded([&] { set_property(properties, name, value); });
}

ckptdb_status ckptdb_properties_set_string(ckptdb_properties* properties, const char* name,
                                           const char* value) {
  return guarded([&] { set_property(properties, name, std::string(required(value, "value"))); });
}
