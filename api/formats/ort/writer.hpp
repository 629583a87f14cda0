#pragma once

#include <vector>

#include "common/output_plan.hpp"
#include "ort/contents.hpp"

namespace ckptdb::formats::ort {

/// The checkpoint `name`; and before it, from 1800 MiB on, its external data. Throws Unsupported
/// for a dtype or a property that the format cannot hold.
[[nodiscard]] std::vector<OutputFile> plan_files(const Contents& contents,
                                                 const Properties& properties, const Path& name);

}  // namespace ckptdb::formats::ort
