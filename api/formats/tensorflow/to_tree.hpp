#pragma once

#include "tensorflow/bundle_reader.hpp"
#include "tensorflow/graph.hpp"

namespace ckptdb::formats::tensorflow {

/// Each object stands at its shortest path, as in TensorFlow's keys, and is a link at any other. A
/// plain variable is its tensor, and any other object a dict of its children. Throws Corruption.
[[nodiscard]] Value tree_of(const Graph& graph, const Bundle& bundle);

}  // namespace ckptdb::formats::tensorflow
