#include "tensorflow/graph.hpp"

#include "common/protobuf.hpp"

namespace ckptdb::formats::tensorflow {
namespace {

enum NodeField : std::uint8_t { kChildren = 1, kAttributes, kSlots, kSaver, kHasValues };

/// Whether each leads to anything that is saved. TensorFlow does not expect the others to be
/// restored.
std::vector<bool> have_values(const Graph& graph) {
  std::vector<std::vector<std::size_t>> parents(graph.size());
  std::vector<std::size_t> found;
  for (std::size_t at = 0; at < graph.size(); ++at) {
    for (const Node::Edge& edge : graph[at].children) {
      parents[edge.node].push_back(at);
    }
    if (!graph[at].attributes.empty() || !graph[at].slots.empty() || !graph[at].saver.empty()) {
      found.push_back(at);
    }
  }
  std::vector<bool> has_values(graph.size());
  for (std::size_t next = 0; next < found.size(); ++next) {
    if (const std::size_t node = found[next]; !has_values[node]) {
      has_values[node] = true;
      found.insert(found.end(), parents[node].begin(), parents[node].end());
    }
  }
  return has_values;
}

std::string encode_node(const Node& node, bool has_values) {
  std::string out;
  for (const Node::Edge& edge : node.children) {
    out += proto_bytes(kChildren, proto_integer(1, edge.node) + proto_bytes(2, edge.name));
  }
  for (const Node::Attribute& each : node.attributes) {
    out += proto_bytes(kAttributes, proto_bytes(1, each.name) + proto_bytes(2, each.full_name) +
                                        proto_bytes(3, each.key));
  }
  for (const Node::Slot& each : node.slots) {
    out += proto_bytes(kSlots, proto_integer(1, each.variable) + proto_bytes(2, each.name) +
                                   proto_integer(3, each.node));
  }
  if (!node.saver.empty()) {
    out +=
        proto_bytes(kSaver, proto_bytes(1, node.saver.front()) + proto_bytes(2, node.saver.back()));
  }
  return out + proto_bytes(kHasValues, proto_integer(1, has_values));
}

}  // namespace

Graph decode_graph(std::string_view message) {
  const auto nodes = ProtoMessage(message).all(1);
  const auto node_in = [&](const ProtoMessage& reference, std::uint32_t field) {
    const auto id = static_cast<std::size_t>(reference.integer(field));
    if (id >= nodes.size()) {
      malformed("its object graph has {} nodes, and names number {}", nodes.size(), id);
    }
    return id;
  };
  Graph graph;
  for (const ProtoField& each : nodes) {
    const ProtoMessage fields(each.bytes());
    Node& node = graph.emplace_back();
    fields.for_each(kChildren, [&](const ProtoMessage& child) {
      node.children.push_back({node_in(child, 1), child.text(2)});
    });
    fields.for_each(kAttributes, [&](const ProtoMessage& attribute) {
      node.attributes.push_back({attribute.text(1), attribute.text(2), attribute.text(3)});
    });
    fields.for_each(kSlots, [&](const ProtoMessage& slot) {
      node.slots.push_back({node_in(slot, 1), slot.text(2), node_in(slot, 3)});
    });
    if (const ProtoMessage saver = fields.message(kSaver); saver.has(1)) {
      node.saver = {saver.text(1), saver.text(2)};
    }
  }
  graph.resize(std::max<std::size_t>(graph.size(), 1));
  return graph;
}

std::string encode_graph(const Graph& graph) {
  const std::vector<bool> has_values = have_values(graph);
  std::string out;
  for (std::size_t at = 0; at < graph.size(); ++at) {
    out += proto_bytes(1, encode_node(graph[at], has_values[at]));
  }
  return out;
}

std::string extend_path(const std::string& path, std::string_view name) {
  std::string longer = path.empty() ? "" : path + "/";
  for (const char letter : name) {
    longer += letter == '.' ? ".." : letter == '/' ? ".S" : std::string(1, letter);
  }
  return longer;
}

}  // namespace ckptdb::formats::tensorflow
