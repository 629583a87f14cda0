#include "codec/bytes.hpp"

#include "core/fail.hpp"

namespace ckptdb::engine {

void ByteWriter::varint(std::uint64_t value) {
  for (; value >= 0x80; value >>= 7U) {
    bytes_.push_back(static_cast<std::byte>(value | 0x80U));
  }
  bytes_.push_back(static_cast<std::byte>(value));
}

void ByteWriter::signed_varint(std::int64_t value) {
  const std::uint64_t doubled = static_cast<std::uint64_t>(value) << 1U;
  varint(value < 0 ? ~doubled : doubled);
}

void ByteWriter::raw(ByteView bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); }

void ByteWriter::blob(ByteView bytes) {
  varint(bytes.size());
  raw(bytes);
}

std::int64_t ByteReader::signed_varint() {
  const std::uint64_t folded = varint();
  return static_cast<std::int64_t>((folded & 1U) != 0 ? ~(folded >> 1U) : folded >> 1U);
}

std::string_view ByteReader::text_view() {
  const ByteView bytes = blob();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

void ByteReader::expect_end() const { expect(at_end(), "has bytes left over"); }

void reject(std::string_view problem) { fail(ErrorCode::Corruption, "a record {}", problem); }

}  // namespace ckptdb::engine
