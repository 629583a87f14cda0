#pragma once

#include "codec/bytes.hpp"
#include "read/mapped_tensor.hpp"

namespace ckptdb::engine {

/// Copies row-major `bytes` into a slice. Throws OutOfRange, or InvalidArgument unless they fill
/// it.
void write_slice(const MappedTensor& tensor, const Slice& slice, ByteView bytes);

}  // namespace ckptdb::engine
