#pragma once

#include <vector>

#include "format/manifest.hpp"
#include "read/page_reader.hpp"

namespace ckptdb::engine {

/// The pages that `reference` has in the places of those of `table`: under the same name, at the
/// same offsets and of the same sizes. There are fewer, or none, if its tensor ends first.
[[nodiscard]] std::vector<Page> neighbours_in(const Manifest& reference, const TableRef& table,
                                              PageReader& reader);

}  // namespace ckptdb::engine
