#pragma once

#include "common/converter.hpp"

namespace ckptdb::formats::safetensors {

/// One file, or a set of shards with its index.
extern const Converter kConverter;

}  // namespace ckptdb::formats::safetensors
