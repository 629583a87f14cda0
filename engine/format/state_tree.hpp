#pragma once

// The encoding of a state tree. A stored tree refers to each tensor by its position in the
// manifest's tensor table.

#include <cstdint>
#include <functional>

#include "ckptdb/value.hpp"
#include "codec/bytes.hpp"

namespace ckptdb::engine {

using TensorPosition = std::function<std::uint64_t(const Value& tensor)>;
using TensorAt = std::function<Value(std::uint64_t position)>;

/// Throws InvalidArgument if the tree is too deep, or a key or a tag's detail has a tensor or link.
[[nodiscard]] Bytes encode_tree(const Value& tree, const TensorPosition& position_of);

/// Also checks the tree's names and links.
[[nodiscard]] Value decode_tree(ByteReader& in, const TensorAt& tensor_at);

}  // namespace ckptdb::engine
