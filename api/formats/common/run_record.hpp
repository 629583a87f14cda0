#pragma once

// Reads the record that a training run saves beside its state, as far as an export has to heed it.
// A snapshot need not have such a record.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats {

/// One entry of the record. Nothing if the snapshot has no record, or the record no such entry.
[[nodiscard]] std::optional<Value> recorded(const ExportView& snapshot, std::string_view key);

/// An entry that lists names. Empty if there is none.
[[nodiscard]] std::vector<std::string> recorded_names(const ExportView& snapshot,
                                                      std::string_view key);

/// Throws Unsupported if the export would need a parameter of which each rank had its own.
void check_equal_on_all_ranks(const ExportView& snapshot, const ExportOptions& options);

}  // namespace ckptdb::formats
