#include "tensorflow/crc32c.hpp"

#include <array>
#include <bit>
#include <cstring>

#ifdef __x86_64__
#include <nmmintrin.h>
#endif

namespace ckptdb::formats::tensorflow {
namespace {

constexpr auto kCrcTable = [] {
  constexpr std::uint32_t kPolynomial = 0x82f63b78;
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; ++bit) {
      table[byte] = table[byte] >> 1U ^ (table[byte] & 1U) * kPolynomial;
    }
  }
  return table;
}();

#ifdef __x86_64__
/// Takes the whole words off the front of `bytes`.
[[gnu::target("sse4.2")]] std::uint32_t add_words(std::uint64_t state,
                                                  std::span<const std::byte>& bytes) {
  for (std::uint64_t word = 0; bytes.size() >= sizeof word; bytes = bytes.subspan(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    state = _mm_crc32_u64(state, word);
  }
  return static_cast<std::uint32_t>(state);
}
#endif

}  // namespace

Crc32c& Crc32c::add(std::span<const std::byte> bytes) {
#ifdef __x86_64__
  state_ = __builtin_cpu_supports("sse4.2") ? add_words(state_, bytes) : state_;
#endif
  for (const std::byte byte : bytes) {
    state_ = state_ >> 8U ^ kCrcTable[(state_ ^ std::to_integer<std::uint32_t>(byte)) & 0xffU];
  }
  return *this;
}

std::uint32_t Crc32c::masked() const { return std::rotr(~state_, 15) + 0xa282ead8U; }

}  // namespace ckptdb::formats::tensorflow
