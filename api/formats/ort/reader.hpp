#pragma once

#include "common/converter.hpp"

namespace ckptdb::formats::ort {

[[nodiscard]] Checkpoint read_checkpoint(const Path& file);

}  // namespace ckptdb::formats::ort
