#include "format/state_tree.hpp"

#include "ckptdb/limits.hpp"
#include "core/fail.hpp"
#include "core/tree.hpp"

namespace ckptdb::engine {
namespace {

enum class Node : std::uint8_t {
  None = 0,
  False = 1,
  True = 2,
  Int = 3,
  BigInt = 4,
  Float = 5,
  String = 6,
  Bytes = 7,
  List = 8,
  Tuple = 9,
  Dict = 10,
  Tensor = 11,
  Tagged = 12,
  Link = 13,
};

/// Where a node stands. Keys and the details of tags have no name, so no tensor or link is there.
struct Place {
  std::uint64_t depth = 0;
  bool has_name = true;

  [[nodiscard]] Place child() const { return {depth + 1, has_name}; }
  [[nodiscard]] Place nameless() const { return {depth + 1, false}; }

  void check_named() const {
    if (!has_name) {
      fail(ErrorCode::InvalidArgument, "a key, or the detail of a tag, holds a tensor or link");
    }
  }
};

class Encoder {
 public:
  explicit Encoder(const TensorPosition& position_of) : position_of_(position_of) {}

  void write(const Value& node, Place place) {
    if (is_scalar(node)) {
      write_scalar(node);
      check_room(0);
      return;
    }
    check_depth(place.depth);
    if (const List* items = items_of(node)) {
      out_.fixed(node.is<Tuple>() ? Node::Tuple : Node::List);
      out_.list(*items, [&](const Value& item) { write(item, place.child()); });
    } else if (const auto* dict = node.get_if<Dict>()) {
      out_.fixed(Node::Dict);
      out_.list(*dict, [&](const auto& entry) {
        write(entry.first, place.nameless());
        write(entry.second, place.child());
      });
    } else if (const auto* tagged = node.get_if<Tagged>()) {
      out_.fixed(Node::Tagged);
      out_.text(tagged->tag);
      write(tagged->content, place.child());
      write(tagged->extra, place.nameless());
    } else if (const auto* link = node.get_if<Link>()) {
      place.check_named();
      out_.fixed(Node::Link);
      out_.text(link->target);
    } else {
      place.check_named();
      out_.fixed(Node::Tensor);
      out_.varint(position_of_(node));
    }
  }

  Bytes take() { return out_.take(); }

 private:
  void check_room(std::uint64_t size) const {
    if (out_.size() + size > limits::kRecordBytes) {
      fail(ErrorCode::InvalidArgument,
           "besides its tensors, the state passes the limit of {} bytes; keep bulk data in tensors",
           limits::kRecordBytes);
    }
  }

  void write_blob(Node node, ByteView bytes) {
    check_room(bytes.size());
    out_.fixed(node);
    out_.blob(bytes);
  }

  void write_scalar(const Value& node) {
    if (const auto* flag = node.get_if<bool>()) {
      out_.fixed(*flag ? Node::True : Node::False);
    } else if (const auto* integer = node.get_if<std::int64_t>()) {
      out_.fixed(Node::Int);
      out_.signed_varint(*integer);
    } else if (const auto* big = node.get_if<BigInt>()) {
      write_blob(Node::BigInt, big->bytes);
    } else if (const auto* real = node.get_if<double>()) {
      out_.fixed(Node::Float);
      out_.fixed(*real);
    } else if (const auto* text = node.get_if<std::string>()) {
      write_blob(Node::String, bytes_of(*text));
    } else if (const auto* bytes = node.get_if<Bytes>()) {
      write_blob(Node::Bytes, *bytes);
    } else {
      out_.fixed(Node::None);
    }
  }

  const TensorPosition& position_of_;
  ByteWriter out_;
};

class Decoder {
 public:
  Decoder(ByteReader& in, const TensorAt& tensor_at) : in_(in), tensor_at_(tensor_at) {}

  Value read(Place place) {
    const auto node = in_.fixed<Node>();
    if (node >= Node::List) {
      check_depth(place.depth);
    }
    switch (node) {
      case Node::None:
        return {};
      case Node::False:
      case Node::True:
        return node == Node::True;
      case Node::Int:
        return in_.signed_varint();
      case Node::BigInt:
        return BigInt{read_bytes()};
      case Node::Float:
        return in_.fixed<double>();
      case Node::String:
        return in_.text();
      case Node::Bytes:
        return read_bytes();
      case Node::List:
        return read_items(place);
      case Node::Tuple:
        return Tuple{read_items(place)};
      case Node::Dict:
        return in_.list([&] { return read_entry(place); });
      case Node::Tensor:
        place.check_named();
        return read_tensor();
      case Node::Tagged:
        return Tagged{in_.text(), read(place.child()), read(place.nameless())};
      case Node::Link:
        place.check_named();
        leads_outside_ = true;
        return Link{in_.text()};
    }
    fail(ErrorCode::Corruption, "a record holds a node of no known type");
  }

  /// Whether what has been read may need more of the tree.
  [[nodiscard]] bool leads_outside() const { return leads_outside_; }

 private:
  Value read_tensor() {
    Value tensor = tensor_at_(in_.varint());
    leads_outside_ = leads_outside_ || tensor.is<None>();
    return tensor;
  }

  Bytes read_bytes() {
    const ByteView bytes = in_.blob();
    return {bytes.begin(), bytes.end()};
  }

  List read_items(Place place) {
    return in_.list([&] { return read(place.child()); });
  }

  std::pair<Value, Value> read_entry(Place place) {
    Value key = read(place.nameless());
    expect(is_scalar(untagged(key)), "holds a key that is no scalar");
    return {std::move(key), read(place.child())};
  }

  ByteReader& in_;
  const TensorAt& tensor_at_;
  bool leads_outside_ = false;
};

/// Reads past a node, and builds nothing. Returns whether the node has a tensor or a link.
bool skip(ByteReader& in, std::uint64_t depth) {
  const auto node = in.fixed<Node>();
  bool has_tensor = node == Node::Tensor || node == Node::Link;
  const auto skip_child = [&] {
    check_depth(depth);
    has_tensor = skip(in, depth + 1) || has_tensor;
  };
  if (node == Node::Int || node == Node::Tensor) {
    (void)in.varint();
  } else if (node == Node::Float) {
    (void)in.fixed<double>();
  } else if (node == Node::List || node == Node::Tuple) {
    in.each(skip_child);
  } else if (node == Node::Dict) {
    in.each([&] {
      skip_child();
      skip_child();
    });
  } else if (node > Node::True) {
    (void)in.blob();
  }
  if (node == Node::Tagged) {
    skip_child();
    skip_child();
  }
  return has_tensor;
}

/// The parts that the keys of an encoded dict add to names. `in` is at the dict's count.
std::vector<std::string> key_names_in(ByteReader in) {
  const TensorAt none;
  return key_names(in.list([&] {
    std::pair entry(Decoder(in, none).read(Place().nameless()), Value());
    skip(in, 0);
    return entry;
  }));
}

void visit_children(ByteView encoded, const std::string& name,
                    const std::function<void(std::string, ByteView)>& visit) {
  constexpr std::uint64_t kFewSiblings = 64;
  ByteReader in(encoded);
  auto node = in.fixed<Node>();
  for (; node == Node::Tagged; node = in.fixed<Node>()) {
    (void)in.blob();
  }
  if (encoded.size() <= kLargeSubtree || node < Node::List || node > Node::Dict) {
    return;
  }
  const ByteReader start = in;
  std::vector<std::string> keys;
  for (std::uint64_t at = 0, count = in.varint(); at < count; ++at) {
    if (node == Node::Dict) {
      skip(in, 0);
    }
    const ByteView rest = in.rest();
    const bool is_wanted = skip(in, 0) || count <= kFewSiblings;
    if (is_wanted && ByteReader(rest).fixed<Node>() != Node::Tensor) {
      if (node == Node::Dict && keys.empty()) {
        keys = key_names_in(start);
      }
      const ByteView child = rest.first(rest.size() - in.rest().size());
      std::string its_name = child_name(name, keys.empty() ? std::to_string(at) : keys[at]);
      visit_children(child, its_name, visit);
      visit(std::move(its_name), child);
    }
  }
}

}  // namespace

Bytes encode_tree(const Value& tree, const TensorPosition& position_of) {
  Encoder encoder(position_of);
  encoder.write(tree, {});
  return encoder.take();
}

Value decode_tree(ByteReader& in, const TensorAt& tensor_at) {
  Value tree = Decoder(in, tensor_at).read({});
  check_tree(tree);
  return tree;
}

std::optional<Value> decode_subtree(ByteReader& in, const TensorAt& tensor_at) {
  Decoder decoder(in, tensor_at);
  Value tree = decoder.read({});
  if (decoder.leads_outside()) {
    return std::nullopt;
  }
  check_tree(tree);
  return tree;
}

void for_each_subtree(ByteView tree, const std::function<void(std::string, ByteView)>& visit) {
  visit_children(tree, "", visit);
}

}  // namespace ckptdb::engine
