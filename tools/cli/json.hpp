#pragma once

#include <nlohmann/json.hpp>

#include "ckptdb/maintenance.hpp"

// Output for programs.
namespace ckptdb::cli {

using Json = nlohmann::json;

/// NaN and the infinities, which JSON lacks, become the strings "nan", "inf" and "-inf".
[[nodiscard]] Json json_of(double number);
[[nodiscard]] Json json_of(const Properties& properties);
[[nodiscard]] Json json_of(const SnapshotInfo& info);
[[nodiscard]] Json json_of(const TensorInfo& tensor);
[[nodiscard]] Json json_of(const SnapshotUsage& usage);

/// In ASCII, so that it is as safe on a terminal as in a pipe.
void print_json(const Json& json);

}  // namespace ckptdb::cli
