#include "json.hpp"

#include <fmt/format.h>

#include <cmath>

namespace ckptdb::cli {
namespace {

Json plain(double number) { return json_of(number); }

template <typename T>
Json plain(const T& value) {
  return value;
}

template <typename T>
Json plain(const std::vector<T>& items) {
  Json list = Json::array();
  for (const T& item : items) {
    list.push_back(plain(item));
  }
  return list;
}

template <typename T>
Json plain(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace

Json json_of(double number) {
  if (std::isnan(number)) {
    return "nan";
  }
  return std::isinf(number) ? Json(number > 0 ? "inf" : "-inf") : Json(number);
}

Json json_of(const Properties& properties) {
  Json object = Json::object();
  for (const auto& [name, value] : properties) {
    object[name] = std::visit([](const auto& each) { return plain(each); }, value);
  }
  return object;
}

Json json_of(const SnapshotInfo& info) {
  return {{"id", info.id},
          {"parent", plain(info.parent)},
          {"branch", info.branch},
          {"step", plain(info.step)},
          {"time", std::chrono::duration<double>(info.time.time_since_epoch()).count()},
          {"properties", json_of(info.properties)},
          {"tags", info.tags},
          {"bytes_written", info.bytes_written}};
}

Json json_of(const TensorInfo& tensor) {
  return {{"name", tensor.name},
          {"dtype", dtype_name(tensor.dtype)},
          {"shape", tensor.shape},
          {"bytes", byte_size(tensor.dtype, tensor.shape)},
          {"tied_to", tensor.tied_to == tensor.name ? Json() : Json(tensor.tied_to)},
          {"attributes", json_of(tensor.attributes)}};
}

Json json_of(const SnapshotUsage& usage) {
  return {{"id", usage.id},
          {"logical", usage.logical},
          {"needs", usage.stored},
          {"adds", usage.added},
          {"frees", usage.freed}};
}

void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

}  // namespace ckptdb::cli
