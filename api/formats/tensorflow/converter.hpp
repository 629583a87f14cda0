#pragma once

#include "common/converter.hpp"

namespace ckptdb::formats::tensorflow {

/// TensorFlow's bundles, alone or in a checkpoint folder or SavedModel.
extern const Converter kConverter;

}  // namespace ckptdb::formats::tensorflow
