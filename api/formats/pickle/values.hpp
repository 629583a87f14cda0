#pragma once

// Turns a pickle's objects into a state tree. An object that is reached twice becomes a link or a
// tie, and the tree's size is bounded. Errors are Corruption or Unsupported.

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "pickle/reader.hpp"

namespace ckptdb::formats::pickle {

/// Where a value will stand in the state.
struct Place {
  std::string name{};
  std::uint64_t depth = 0;
  bool can_link = true;  ///< False in a key or a tag's detail, which have no names.

  [[nodiscard]] Place child(std::string_view part) const {
    return {can_link ? child_name(name, part) : name, depth + 1, can_link};
  }
  [[nodiscard]] Place nameless() const { return {name, depth + 1, false}; }
};

/// What becomes of an instance of a class that is not plain data.
enum class Instances : std::uint8_t { Refuse, KeepAsRecords };

using NamedObjects = std::vector<std::pair<std::string, const Object*>>;

/// The entries of a dict, or of a call that makes one. Nothing unless every key is text.
[[nodiscard]] std::optional<NamedObjects> named_in(const Pickle& pickle, const Object& dict);

class ValueMaker {
 public:
  /// A format's own meaning of a Call, a Global or a Persistent, if it has one.
  using Special = std::function<std::optional<Value>(const Object&, const Place&)>;

  /// `file_bytes` is the size of all that its tensors may come from.
  ValueMaker(const Pickle& pickle, std::uint64_t file_bytes, Instances instances,
             Special special = nullptr)
      : pickle_(pickle),
        file_bytes_(file_bytes),
        instances_(instances),
        special_(std::move(special)) {}

  [[nodiscard]] Value make(const Object& object, const Place& place);

  /// A record of a class. What cannot be its fields follows `arguments`.
  [[nodiscard]] Value make_record(const std::string& type_name, NamedObjects fields,
                                  const Object* state, std::vector<const Object*> arguments,
                                  const Place& place);

  /// Counts bytes that the tree will hold outside tensors, and throws past the limit.
  void charge_bytes(std::uint64_t bytes);

 private:
  Value make_new(const Object& object, const Place& place);
  Value make_call(const Object& call, const Place& place);
  std::optional<Value> make_container(const Object& call, const Place& place);
  std::optional<Value> make_simple(const Object& call);
  Value make_instance(const Object& call, const Place& place);
  List make_items(const Object& sequence, const Place& place);
  Value make_set(const std::string& tag, const Object& members, const Place& place);
  Value make_dict(const Object& dict, const Place& place, const std::string& tag = "",
                  const Value& detail = {});
  std::optional<Dict> make_keys(const Object& dict, const Place& place);
  Value make_text(const Object& text);
  Bytes bytes_of(const Object& object);

  const Pickle& pickle_;
  std::uint64_t file_bytes_;
  Instances instances_;
  Special special_;
  std::deque<Object> made_;  ///< Objects that stand for parts of the pickle's own.
  std::unordered_map<const Object*, Value> seen_;
  std::unordered_map<const Tensor*, Value> tensors_;
  std::uint64_t tensor_bytes_ = 0;
  std::uint64_t other_bytes_ = 0;
};

}  // namespace ckptdb::formats::pickle
