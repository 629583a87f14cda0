#pragma once

// Reads and writes Protocol Buffers by field number, without generated code. Messages are
// untrusted, so a field that is cut short or has the wrong wire type throws Corruption.

#include <algorithm>
#include <cstring>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "common/blob.hpp"

namespace ckptdb::formats {

enum class WireType : std::uint8_t { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };

class ProtoField {
 public:
  /// Takes one field off the front of `message`.
  explicit ProtoField(std::string_view& message) {
    const std::uint64_t key = take_varint(message);
    number_ = static_cast<std::uint32_t>(key >> 3U);
    type_ = static_cast<WireType>(key & 7U);
    if (number_ == 0 || key > UINT32_MAX) {
      damaged();
    }
    if (type_ == WireType::Varint) {
      bits_ = take_varint(message);
    } else if (type_ == WireType::Bytes) {
      bytes_ = take(message, take_varint(message));
    } else if (type_ == WireType::Fixed32 || type_ == WireType::Fixed64) {
      const std::string_view fixed = take(message, type_ == WireType::Fixed32 ? 4 : 8);
      std::memcpy(&bits_, fixed.data(), fixed.size());
    } else {
      damaged();
    }
  }

  [[nodiscard]] std::uint32_t number() const { return number_; }
  [[nodiscard]] bool has_bytes() const { return type_ == WireType::Bytes; }
  /// Of a string or a message.
  [[nodiscard]] std::string_view bytes() const {
    expect(has_bytes());
    return bytes_;
  }
  /// Of a varint or a number of fixed width.
  [[nodiscard]] std::uint64_t bits() const {
    expect(!has_bytes());
    return bits_;
  }
  [[nodiscard]] std::int64_t integer() const { return static_cast<std::int64_t>(bits()); }

 private:
  [[noreturn]] static void damaged() { malformed("a message is cut short or damaged"); }

  static std::string_view take(std::string_view& message, std::uint64_t size) {
    if (size > message.size()) {
      damaged();
    }
    const std::string_view taken = message.substr(0, size);
    message.remove_prefix(size);
    return taken;
  }

  static std::uint64_t take_varint(std::string_view& message) {
    return decode_varint([&] { return static_cast<std::uint8_t>(take(message, 1)[0]); });
  }

  void expect(bool is_so) const {
    if (!is_so) {
      malformed("field {} of a message has the wrong type", number_);
    }
  }

  std::uint32_t number_;
  WireType type_;
  std::uint64_t bits_ = 0;
  std::string_view bytes_;
};

/// The fields in order. They point into `message`. Throws Corruption.
[[nodiscard]] inline std::vector<ProtoField> fields_of(std::string_view message) {
  std::vector<ProtoField> fields;
  while (!message.empty()) {
    fields.emplace_back(message);
  }
  return fields;
}

/// A message's fields by number. One that is absent has its zero value.
class ProtoMessage {
 public:
  explicit ProtoMessage(std::string_view bytes) : fields_(fields_of(bytes)) {}

  [[nodiscard]] std::vector<ProtoField> all(std::uint32_t number) const {
    std::vector<ProtoField> found;
    std::ranges::copy_if(fields_, std::back_inserter(found),
                         [&](const ProtoField& field) { return field.number() == number; });
    return found;
  }
  [[nodiscard]] bool has(std::uint32_t number) const { return !all(number).empty(); }
  [[nodiscard]] std::int64_t integer(std::uint32_t number) const {
    return has(number) ? all(number).back().integer() : 0;
  }
  [[nodiscard]] std::string_view bytes(std::uint32_t number) const {
    return has(number) ? all(number).back().bytes() : std::string_view();
  }
  [[nodiscard]] std::string text(std::uint32_t number) const { return std::string(bytes(number)); }
  [[nodiscard]] ProtoMessage message(std::uint32_t number) const {
    return ProtoMessage(bytes(number));
  }

  template <typename Visit>
  void for_each(std::uint32_t number, const Visit& visit) const {
    for (const ProtoField& field : all(number)) {
      visit(ProtoMessage(field.bytes()));
    }
  }

 private:
  std::vector<ProtoField> fields_;
};

// Each of these encodes one field. A message is its fields one after another.

[[nodiscard]] inline std::string proto_key(std::uint32_t number, WireType type) {
  std::string field;
  append_varint(field, std::uint64_t{number} << 3U | static_cast<std::uint8_t>(type));
  return field;
}

template <std::integral T>
[[nodiscard]] std::string proto_integer(std::uint32_t number, T value) {
  std::string field = proto_key(number, WireType::Varint);
  append_varint(field, static_cast<std::uint64_t>(value));
  return field;
}

[[nodiscard]] inline std::string proto_fixed32(std::uint32_t number, std::uint32_t bits) {
  std::string field = proto_key(number, WireType::Fixed32);
  append_fixed(field, bits);
  return field;
}

/// Of a string or a message.
[[nodiscard]] inline std::string proto_bytes(std::uint32_t number, std::string_view bytes) {
  std::string field = proto_key(number, WireType::Bytes);
  append_varint(field, bytes.size());
  return field.append(bytes);
}

}  // namespace ckptdb::formats
