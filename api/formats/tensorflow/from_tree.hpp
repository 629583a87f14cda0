#pragma once

#include "tensorflow/bundle_reader.hpp"

namespace ckptdb::formats::tensorflow {

/// The reverse of tree_of(), with the object graph among the tensors. `tree` is what a snapshot has
/// at `root`, and may be any tree of tensors. Throws Unsupported for any other value but none.
[[nodiscard]] Bundle bundle_of(const Value& tree, const std::string& root);

}  // namespace ckptdb::formats::tensorflow
