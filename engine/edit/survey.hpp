#pragma once

#include <cstdint>
#include <span>

#include "edit/edited_tensor.hpp"
#include "index/store_folder.hpp"

namespace ckptdb::engine {

/// Finds what has changed in each tensor, on all cores.
void survey_tensors(const StoreFolder& store, std::span<EditedTensor* const> tensors,
                    const Progress& progress);

/// After a survey: marks the extents with the most private memory to be stored raw and mapped
/// afresh, until the rest is within `budget`.
void flatten_dirtiest(std::span<EditedTensor* const> tensors, std::uint64_t budget);

}  // namespace ckptdb::engine
