#pragma once

// Comparing tensors by their stored digests. Their bytes are read only if they were cut into
// different boxes.

#include <string_view>

#include "ckptdb/options.hpp"
#include "history/pinned_snapshot.hpp"

namespace ckptdb::engine {

/// Whether two records have the same type, boxes and paging, so that their tables can be compared.
[[nodiscard]] bool are_cut_alike(const TensorRecord& a, const TensorRecord& b);

/// The record with the pages of the tensor `name`, if it can be read and is cut as `like` is.
[[nodiscard]] const TensorRecord* find_cut_alike(const PinnedSnapshot& snapshot,
                                                 std::string_view name, const TensorRecord& like);

/// Whether two records are cut alike and hold the same bytes. Reads nothing.
[[nodiscard]] bool have_same_digests(const TensorRecord& a, const TensorRecord& b);

/// Compares two tensors, reading them only if they are not cut alike. Throws NotFound.
[[nodiscard]] bool hold_the_same(const PinnedSnapshot& one, std::string_view name,
                                 const PinnedSnapshot& other, std::string_view other_name);

[[nodiscard]] SnapshotDiff diff(const PinnedSnapshot& snapshot, const PinnedSnapshot& other);

}  // namespace ckptdb::engine
