#include "tensorflow/graph.hpp"

#include "common/protobuf.hpp"

namespace ckptdb::formats::tensorflow {
namespace {

using Writer = protozero::pbf_writer;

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

void write_node(const Node& node, bool has_values, Writer& out) {
  for (const Node::Edge& edge : node.children) {
    Writer child(out, kChildren);
    child.add_uint64(1, edge.node);
    child.add_string(2, edge.name);
  }
  for (const Node::Attribute& each : node.attributes) {
    Writer attribute(out, kAttributes);
    attribute.add_string(1, each.name);
    attribute.add_string(2, each.full_name);
    attribute.add_string(3, each.key);
  }
  for (const Node::Slot& each : node.slots) {
    Writer slot(out, kSlots);
    slot.add_uint64(1, each.variable);
    slot.add_string(2, each.name);
    slot.add_uint64(3, each.node);
  }
  if (!node.saver.empty()) {
    Writer saver(out, kSaver);
    saver.add_string(1, node.saver.front());
    saver.add_string(2, node.saver.back());
  }
  Writer(out, kHasValues).add_bool(1, has_values);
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
  return proto_message([&](Writer& out) {
    for (std::size_t at = 0; at < graph.size(); ++at) {
      Writer node(out, 1);
      write_node(graph[at], has_values[at], node);
    }
  });
}

std::string extend_path(const std::string& path, std::string_view name) {
  std::string longer = path.empty() ? "" : path + "/";
  for (const char letter : name) {
    longer += letter == '.' ? ".." : letter == '/' ? ".S" : std::string(1, letter);
  }
  return longer;
}

}  // namespace ckptdb::formats::tensorflow
