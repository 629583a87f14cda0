#pragma once

// Turns a pickle's objects into a state tree. An object that is reached twice becomes a link or a
// tie, and the tree's size is bounded. Errors are Corruption or Unsupported.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>

#include "pickle/reader.hpp"

namespace ckptdb::formats::pickle {

/// Whether it is one of Python's or NumPy's own that ValueMaker knows.
[[nodiscard]] bool is_plain_data(std::string_view name);

class ValueMaker {
 public:
  /// A format's own meaning of a Call or a Global, if it has one.
  using Special = std::function<std::optional<Value>(const Object&)>;

  /// `file_bytes` is the size of all that its tensors may come from.
  ValueMaker(const Pickle& pickle, std::uint64_t file_bytes, Special special)
      : pickle_(pickle), file_bytes_(file_bytes), special_(std::move(special)) {}

  /// `name` is where it will stand in the state.
  [[nodiscard]] Value make(const Object& object, const std::string& name) {
    return make_at(object, {name, 0, true});
  }

 private:
  struct Place {
    std::string name;
    std::uint64_t depth;
    bool can_link;  ///< False in a key or a tag's detail, which have no names.
  };

  Value make_at(const Object& object, const Place& place);
  Value make_new(const Object& object, const Place& place);
  Value make_call(const Object& call, const Place& place);
  List make_items(const Object& sequence, const Place& place);
  Dict make_entries(const std::vector<Object*>& items, const Place& place);
  Value make_ordered_dict(const Object& call, const Place& place);
  std::string text_of(const Blob& blob);
  void charge_bytes(std::uint64_t bytes);

  const Pickle& pickle_;
  std::uint64_t file_bytes_;
  Special special_;
  std::unordered_map<const Object*, Value> seen_;
  std::unordered_map<const Tensor*, Value> tensors_;
  std::uint64_t tensor_bytes_ = 0;
  std::uint64_t other_bytes_ = 0;
};

}  // namespace ckptdb::formats::pickle
