#pragma once

#include "common/converter.hpp"

namespace ckptdb::formats::ort {

/// ONNX Runtime's training checkpoints.
extern const Converter kConverter;

}  // namespace ckptdb::formats::ort
