#pragma once

// Plans a zip file whose entries are not compressed. Each CRC follows its entry, so the file is
// written in one pass, and can go to a stream.

#include <vector>

#include "common/output_plan.hpp"

namespace ckptdb::formats {

/// Each entry's data starts at a multiple of 64 bytes, so that a reader can map it. Throws
/// Unsupported for a name that is too long.
[[nodiscard]] OutputFile plan_zip(const Path& name, std::vector<OutputFile> entries);

}  // namespace ckptdb::formats
