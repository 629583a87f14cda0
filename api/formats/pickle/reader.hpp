#pragma once

// Parses a Python pickle into a graph of objects. No code is ever run: a call in the pickle becomes
// a record of the call.

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "common/blob.hpp"

namespace ckptdb::formats::pickle {

enum class Kind : std::uint8_t {
  Scalar,  ///< None, a bool or a number.
  Text,
  Bytes,
  OldText,  ///< Python 2's str, which is either.
  ByteArray,
  List,
  Tuple,
  Dict,
  Set,
  FrozenSet,
  Global,      ///< A class or a function, by name.
  Call,        ///< Of a Global.
  Persistent,  ///< Something that is kept outside the pickle.
};

struct Object {
  Kind kind = Kind::Scalar;
  /// A scalar; or the name of a Global, or of a Call's, as "module.name" in Python 3's spelling.
  Value value{};
  // Text and bytes stay in the file.
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::vector<Object*>
      items{};  ///< Of a dict, and of a Call that makes one: keys and values in turn.
  const Object* arguments = nullptr;  ///< Of a Call or a Persistent.
  const Object* state = nullptr;      ///< What a Call's result is given afterwards.
  Object* appended = nullptr;         ///< A List of what is appended to a Call's result.

  // Each of these throws Corruption for an object of another kind.
  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] bool flag() const;
  /// Of a tuple or a list.
  [[nodiscard]] const Object& at(std::size_t index) const;
  [[nodiscard]] const Object& argument(std::size_t index) const;
  /// A tuple, list or torch.Size of integers that are not negative.
  [[nodiscard]] Shape lengths() const;

  [[nodiscard]] bool is_call_of(std::string_view function) const {
    return kind == Kind::Call && name() == function;
  }
  [[nodiscard]] bool is_none() const { return kind == Kind::Scalar && value.is<None>(); }
  [[nodiscard]] bool is_text() const { return kind == Kind::Text || kind == Kind::OldText; }
};

/// Enough for half a million tensors, and it bounds the memory that a small file can claim.
inline constexpr std::uint64_t kMostObjects = 8'000'000;

class Pickle {
 public:
  /// Reads one, up to its end. Throws Corruption, or Unsupported past `most_objects`.
  explicit Pickle(Cursor& in, std::uint64_t most_objects = kMostObjects);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  [[nodiscard]] const Object& root() const { return *root_; }
  /// Those that are kept outside it, in order.
  [[nodiscard]] std::vector<const Object*> persistent_objects() const;
  /// Of text, bytes or a bytearray, or of the call by which protocol 2 spells bytes.
  [[nodiscard]] Blob bytes_of(const Object& object) const;
  /// Throws Corruption for an object of another kind.
  [[nodiscard]] std::string text_of(const Object& object) const;
  /// The value of a dict's text key, or null.
  [[nodiscard]] const Object* find(const Object& dict, std::string_view key) const;
  /// An attribute of an instance whose state is a dict, or null.
  [[nodiscard]] const Object* attribute(const Object& instance, std::string_view name) const;

 private:
  Blob blob_;
  std::deque<Object> objects_;
  const Object* root_;
};

/// Whether the bytes start as a pickle of protocol 2 or later does.
[[nodiscard]] inline bool starts_pickle(std::string_view start) {
  return start.size() > 2 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
}

/// Follows one pickle's opcodes, and returns what it leaves, which lies among `objects`.
[[nodiscard]] const Object& run_opcodes(Cursor& in, std::uint64_t most_objects,
                                        std::deque<Object>& objects);

}  // namespace ckptdb::formats::pickle
