#pragma once

// Parses the values of options that CLI11 has no type for. A wrong value throws its
// ValidationError.

#include <CLI/CLI.hpp>
#include <string>

#include "ckptdb/dtype.hpp"
#include "ckptdb/maintenance.hpp"

namespace ckptdb::cli {

/// CLI11 reads a leading zero as octal, and steps are often padded with zeros.
[[nodiscard]] CLI::Validator decimal();

/// NAME:min:N or NAME:max:N.
[[nodiscard]] KeepBest parse_keep_best(const std::string& rule);

[[nodiscard]] DType parse_dtype(const std::string& name);

}  // namespace ckptdb::cli
