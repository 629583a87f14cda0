#include "format/properties.hpp"

#include "ckptdb/limits.hpp"
#include "core/fail.hpp"
#include "core/names.hpp"

namespace ckptdb::engine {
namespace {

enum class Type : std::uint8_t { Bool, Int, Float, String, Ints, Floats, Strings };

struct PropertyEncoder {
  ByteWriter& out;

  void item(bool flag) const { out.varint(flag ? 1 : 0); }
  void item(std::int64_t number) const { out.signed_varint(number); }
  void item(double number) const { out.fixed(number); }
  void item(const std::string& text) const { out.text(text); }
  template <typename T>
  void item(const std::vector<T>& items) const {
    out.list(items, [&](const T& each) { item(each); });
  }
};

Property decode_property(ByteReader& in) {
  switch (in.fixed<Type>()) {
    case Type::Bool:
      return in.flag();
    case Type::Int:
      return in.signed_varint();
    case Type::Float:
      return in.fixed<double>();
    case Type::String:
      return in.text();
    case Type::Ints:
      return in.list([&] { return in.signed_varint(); });
    case Type::Floats:
      return in.list([&] { return in.fixed<double>(); });
    case Type::Strings:
      return in.list([&] { return in.text(); });
  }
  fail(ErrorCode::Corruption, "a record holds a property of no known type");
}

}  // namespace

void encode_properties(ByteWriter& out, const Properties& properties) {
  const std::uint64_t start = out.size();
  out.list(properties, [&](const auto& property) {
    check_name_length(property.first);
    out.text(property.first);
    out.fixed(static_cast<Type>(property.second.index()));  // Type follows the variant's order.
    std::visit([&](const auto& value) { PropertyEncoder{out}.item(value); }, property.second);
  });
  if (out.size() - start > limits::kPropertyBytes) {
    fail(ErrorCode::InvalidArgument, "properties take {} bytes, past the limit of {}",
         out.size() - start, limits::kPropertyBytes);
  }
}

void check_properties(const Properties& properties) {
  ByteWriter discarded;
  encode_properties(discarded, properties);
}

bool same_bits(const Properties& a, const Properties& b) {
  ByteWriter first;
  ByteWriter second;
  encode_properties(first, a);
  encode_properties(second, b);
  return first.take() == second.take();
}

Properties decode_properties(ByteReader& in) {
  Properties properties;
  in.each([&] {
    std::string name = in.text();
    properties.insert_or_assign(std::move(name), decode_property(in));
  });
  return properties;
}

}  // namespace ckptdb::engine
