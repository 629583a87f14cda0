#pragma once

#include "common/converter.hpp"

namespace ckptdb::formats::torch {

/// What torch.save writes, in its zip and its legacy form. Import only.
extern const Converter kConverter;

}  // namespace ckptdb::formats::torch
