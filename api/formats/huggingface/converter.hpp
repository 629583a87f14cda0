#pragma once

#include "common/converter.hpp"

namespace ckptdb::formats::huggingface {

/// A model folder: safetensors weights, and small files that become attachments.
extern const Converter kConverter;

}  // namespace ckptdb::formats::huggingface
