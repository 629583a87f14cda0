#pragma once

#include "common/converter.hpp"

namespace ckptdb::formats::paddle {

/// What PaddlePaddle's jit.save and save write.
extern const Converter kConverter;

}  // namespace ckptdb::formats::paddle
