#pragma once

// The encoding of a state tree. A stored tree refers to each tensor by its position in the
// manifest's tensor table.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "ckptdb/value.hpp"
#include "codec/bytes.hpp"

namespace ckptdb::engine {

using TensorPosition = std::function<std::uint64_t(const Value& tensor)>;
using TensorAt = std::function<Value(std::uint64_t position)>;

/// Throws InvalidArgument if the tree is too deep, or a key or a tag's detail has a tensor or link.
[[nodiscard]] Bytes encode_tree(const Value& tree, const TensorPosition& position_of);

/// Also checks the tree's names and links.
[[nodiscard]] Value decode_tree(ByteReader& in, const TensorAt& tensor_at);

/// As decode_tree(), for a part of a tree. Nothing if the part has a link, or `tensor_at` gives
/// none, since only the whole tree has what those lead to.
[[nodiscard]] std::optional<Value> decode_subtree(ByteReader& in, const TensorAt& tensor_at);

/// The encoded size past which a container is worth reading in parts.
inline constexpr std::uint64_t kLargeSubtree = 16384;

/// Gives `visit` the name and the bytes of the children of each large container in an encoded tree.
/// Plain tensors are left out. So is a child with no tensor or link that has very many siblings.
void for_each_subtree(ByteView tree, const std::function<void(std::string, ByteView)>& visit);

}  // namespace ckptdb::engine
