/// @file
/// The state tree that a save takes and a snapshot returns, and the names of the tree's nodes. A
/// Value is immutable, so copies are cheap and any number of threads may read the same Value.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ckptdb/export.hpp"
#include "ckptdb/tensor.hpp"

namespace ckptdb {

class Value;
struct Tuple;
struct Tagged;

using None = std::monostate;
using Bytes = std::vector<std::byte>;
using List = std::vector<Value>;

/// Entries in order. A key is a scalar (none, bool, integer, float, string or bytes), or a tagged
/// scalar, and no key may repeat.
using Dict = std::vector<std::pair<Value, Value>>;

/// An integer in little-endian two's complement. A Value keeps it in the fewest bytes, or as an
/// int64_t if it fits.
struct BigInt {
  Bytes bytes;
};

/// Stands for the container, tagged value or tensor that has the name `target` in the same tree.
struct Link {
  std::string target;
};

/// A node of a state tree. Tensors are `Tensor` in a tree that the caller builds, and `TensorInfo`
/// in a tree that a snapshot returns.
class CKPTDB_API Value {
 public:
  Value() = default;
  Value(None /*none*/) {}
  template <std::same_as<bool> T>
  Value(T flag) : node_(flag) {}
  template <std::signed_integral T>
  Value(T number) : node_(static_cast<std::int64_t>(number)) {}
  Value(double number) : node_(number) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(std::string text);
  Value(Bytes bytes);
  Value(BigInt number);
  Value(List items);
  Value(Tuple tuple);
  Value(Dict entries);
  Value(Tensor tensor);
  Value(TensorInfo tensor);
  Value(Tagged tagged);
  Value(Link link);

  /// The node as a T, or null if it is something else. Valid while any copy of the node lives,
  /// or for None, bool, std::int64_t and double while this Value does.
  template <typename T>
  [[nodiscard]] const T* get_if() const noexcept {
    if constexpr (std::same_as<T, None> || std::integral<T> || std::floating_point<T>) {
      return std::get_if<T>(&node_);
    } else {
      const auto* shared = std::get_if<Shared<T>>(&node_);
      return shared == nullptr ? nullptr : shared->get();
    }
  }

  template <typename T>
  [[nodiscard]] bool is() const noexcept {
    return get_if<T>() != nullptr;
  }

  /// The child that has this part of a name: a key of a dict, or an index of a list or tuple.
  /// It looks through tags but not through links. Throws NotFound.
  [[nodiscard]] const Value& at(std::string_view part) const;

 private:
  template <typename T>
  using Shared = std::shared_ptr<const T>;

  std::variant<None, bool, std::int64_t, double, Shared<std::string>, Shared<Bytes>, Shared<BigInt>,
               Shared<List>, Shared<Tuple>, Shared<Dict>, Shared<Tensor>, Shared<TensorInfo>,
               Shared<Tagged>, Shared<Link>>
      node_;
};

struct Tuple {
  List items;
};

/// A value of a binding's own type. The tag adds nothing to the names of what `content` holds.
struct Tagged {
  std::string tag;
  Value content;  ///< Anything but a Link.
  Value extra{};  ///< Further detail, which may hold no tensor or link.
};

/// The part that each key of `dict` adds to the names below it, in order.
/// Throws Unsupported for a key that is not a scalar.
[[nodiscard]] CKPTDB_API std::vector<std::string> key_names(const Dict& dict);

/// The name of the child `part` of the node named `parent`. The root's name is empty.
[[nodiscard]] CKPTDB_API std::string child_name(std::string_view parent, std::string_view part);

}  // namespace ckptdb
