#pragma once

// Reads and writes Protocol Buffers by field number, without generated code. Messages are
// untrusted, and protozero only asserts a field's wire type, so a wrong type throws Corruption
// here.

#include <algorithm>
#include <iterator>
#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "common/converter.hpp"

namespace ckptdb::formats {

class ProtoField {
 public:
  explicit ProtoField(protozero::pbf_reader& reader)
      : number_(reader.tag()), type_(reader.wire_type()) {
    using enum protozero::pbf_wire_type;
    if (type_ == length_delimited) {
      const auto view = reader.get_view();
      bytes_ = {view.data(), view.size()};
    } else {
      bits_ = type_ == varint    ? reader.get_uint64()
              : type_ == fixed32 ? reader.get_fixed32()
                                 : reader.get_fixed64();
    }
  }

  [[nodiscard]] std::uint32_t number() const { return number_; }
  [[nodiscard]] bool has_bytes() const {
    return type_ == protozero::pbf_wire_type::length_delimited;
  }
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
  void expect(bool is_so) const {
    if (!is_so) {
      malformed("field {} of a message has the wrong type", number_);
    }
  }

  std::uint32_t number_;
  protozero::pbf_wire_type type_;
  std::uint64_t bits_ = 0;
  std::string_view bytes_;
};

/// The fields in order. They point into `message`. Throws Corruption.
[[nodiscard]] inline std::vector<ProtoField> fields_of(std::string_view message) {
  std::vector<ProtoField> fields;
  try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
      fields.emplace_back(reader);
    }
  } catch (const protozero::exception& error) {
    malformed("a message is cut short or damaged ({})", error.what());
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

/// The message that `fill` writes.
template <typename Fill>
[[nodiscard]] std::string proto_message(const Fill& fill) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  fill(writer);
  return bytes;
}

}  // namespace ckptdb::formats
