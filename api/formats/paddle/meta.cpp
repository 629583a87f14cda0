#include <bit>

#include "common/protobuf.hpp"
#include "paddle/jit.hpp"

namespace ckptdb::formats::paddle {
namespace {

/// The field that holds a value comes two after its type, or for a list one.
enum MetaType : std::uint8_t { kFloat = 1, kInt, kString, kFloats = 6, kInts, kStrings };

double float_in(const ProtoField& field) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(field.bits()));
}

template <typename Read>
auto list_in(const ProtoMessage& entry, MetaType type, const Read& read) {
  std::vector<decltype(read(entry.all(0)[0]))> items;
  std::ranges::transform(entry.all(type + 1U), std::back_inserter(items), read);
  return items;
}

Property value_in(const ProtoMessage& entry) {
  switch (entry.integer(2)) {
    case kFloat:
      return entry.has(kFloat + 2) ? float_in(entry.all(kFloat + 2).back()) : 0.0;
    case kInt:
      return entry.integer(kInt + 2);
    case kString:
      return entry.text(kString + 2);
    case kFloats:
      return list_in(entry, kFloats, float_in);
    case kInts:
      return list_in(entry, kInts, [](const ProtoField& field) { return field.integer(); });
    case kStrings:
      return list_in(entry, kStrings,
                     [](const ProtoField& field) { return std::string(field.bytes()); });
    default:
      unsupported("its property {} is of an unknown type", quote(entry.bytes(1)));
  }
}

struct ValueWriter {
  void operator()(bool flag) const { (*this)(std::int64_t{flag ? 1 : 0}); }
  template <typename T>
  void operator()(const T& value) const {
    out += proto_integer(2, std::uint32_t{type_of(value)});
    add(type_of(value) + 2U, value);
  }
  template <typename T>
  void operator()(const std::vector<T>& items) const {
    const std::uint32_t type = type_of(T()) + std::uint32_t{kFloats - kFloat};
    out += proto_integer(2, type);
    for (const T& item : items) {
      add(type + 1, item);
    }
  }

  static MetaType type_of(double /*value*/) { return kFloat; }
  static MetaType type_of(std::int64_t /*value*/) { return kInt; }
  static MetaType type_of(const std::string& /*value*/) { return kString; }
  void add(std::uint32_t field, double value) const {
    out += proto_fixed32(field, std::bit_cast<std::uint32_t>(static_cast<float>(value)));
  }
  void add(std::uint32_t field, std::int64_t value) const { out += proto_integer(field, value); }
  void add(std::uint32_t field, const std::string& value) const {
    out += proto_bytes(field, value);
  }

  std::string& out;
};

}  // namespace

Properties decode_meta(std::string_view message) {
  Properties properties;
  ProtoMessage(message).for_each(
      1, [&](const ProtoMessage& entry) { properties[entry.text(1)] = value_in(entry); });
  return properties;
}

std::string update_meta(std::string_view message, const Properties& properties) {
  std::string out;
  ProtoMessage(message).for_each(1, [&](const ProtoMessage& entry) {
    const auto newer = properties.find(entry.bytes(1));
    std::string fields = proto_bytes(1, entry.bytes(1));
    std::visit(ValueWriter{fields}, newer != properties.end() ? newer->second : value_in(entry));
    out += proto_bytes(1, fields);
  });
  return out;
}

}  // namespace ckptdb::formats::paddle
