#pragma once

// The object graph of a TensorFlow checkpoint, which says which object owns each tensor, and its
// conversion to and from a state tree. Every edge of a decoded graph leads to one of its nodes.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tensorflow/bundle.hpp"

namespace ckptdb::formats::tensorflow {

inline constexpr const char* kGraphKey = "_CHECKPOINTABLE_OBJECT_GRAPH";
inline constexpr const char* kVariableValue = "VARIABLE_VALUE";
/// The attribute of a tensor that keeps the name of its variable.
inline constexpr std::string_view kFullName = "tensorflow.full_name";

// The keys under which a tree keeps what is not a child.
inline constexpr const char* kAttributesKey = ".ATTRIBUTES";
inline constexpr const char* kSlotsKey = ".OPTIMIZER_SLOT";
inline constexpr const char* kSaverKey = ".REGISTERED_SAVER";
inline constexpr const char* kUnlistedKey = ".UNLISTED";

/// One object of a checkpoint's graph. The first is the root.
struct Node {
  struct Edge {
    std::size_t node;
    std::string name;
  };
  struct Attribute {
    std::string name;
    std::string full_name;
    std::string key;
  };
  struct Slot {
    std::size_t variable;
    std::string name;
    std::size_t node;
  };

  std::vector<Edge> children{};
  std::vector<Attribute> attributes{};
  std::vector<Slot> slots{};
  std::vector<std::string>
      saver{};  ///< Nothing, or a registered saver's name and its name for this.
};

using Graph = std::vector<Node>;

/// Throws Corruption, also for a node that is named but not there.
[[nodiscard]] Graph decode_graph(std::string_view message);
[[nodiscard]] std::string encode_graph(const Graph& graph);

/// `path` and then the edge `name`, as in TensorFlow's keys.
[[nodiscard]] std::string extend_path(const std::string& path, std::string_view name);

/// Each object stands at its shortest path, as in TensorFlow's keys, and is a link at any other. A
/// plain variable is its tensor, and any other object a dict of its children. Throws Corruption.
[[nodiscard]] Value tree_of(const Graph& graph, const Bundle& bundle);

/// The reverse of tree_of(), with the object graph among the tensors. `tree` is what a snapshot has
/// at `root`, and may be any tree of tensors. Throws Unsupported for any other value but none.
[[nodiscard]] Bundle bundle_of(const Value& tree, const std::string& root);

}  // namespace ckptdb::formats::tensorflow
