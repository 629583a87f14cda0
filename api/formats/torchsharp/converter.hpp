#pragma once

#include "common/converter.hpp"

namespace ckptdb::formats::torchsharp {

/// TorchSharp's state dicts, single tensors and optimizers.
extern const Converter kConverter;

}  // namespace ckptdb::formats::torchsharp
