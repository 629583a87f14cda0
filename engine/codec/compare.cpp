#include "codec/compare.hpp"

#include <algorithm>
#include <array>

#include "codec/words.hpp"

#ifdef __x86_64__
#include <immintrin.h>
#endif

// Changes fall at random, so the loops here keep or drop each block without a branch.
namespace ckptdb::engine {
namespace {

std::uint64_t differing_bytes(const std::byte* a, const std::byte* b) {
  constexpr std::uint64_t kLowBits = 0x7f7f7f7f7f7f7f7f;
  constexpr std::uint64_t kGatherTopBits = 0x0002040810204081;
  std::uint64_t bytes = 0;
  for (std::size_t at = 0; at < kComparedBlock / 8; ++at) {
    const std::uint64_t flipped = load_word<std::uint64_t>(a, at) ^ load_word<std::uint64_t>(b, at);
    const std::uint64_t top_bits = (((flipped & kLowBits) + kLowBits) | flipped) & ~kLowBits;
    bytes |= (top_bits * kGatherTopBits >> 56U) << (8 * at);
  }
  return bytes;
}

Difference* compare_portably(const std::byte* a, const std::byte* b, std::uint32_t size,
                             Difference* out) {
  for (std::uint32_t offset = 0; offset < size; offset += kComparedBlock) {
    const std::uint64_t bytes = differing_bytes(a + offset, b + offset);
    *out = {offset, bytes};
    out += bytes != 0 ? 1 : 0;
  }
  return out;
}

#ifdef __x86_64__
[[gnu::target("avx2")]] inline std::uint64_t equal_of_32(const std::byte* a, const std::byte* b) {
  return static_cast<std::uint32_t>(_mm256_movemask_epi8(
      _mm256_cmpeq_epi8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(a)),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(b)))));
}

[[gnu::target("avx2")]] Difference* compare_with_avx2(const std::byte* a, const std::byte* b,
                                                      std::uint32_t size, Difference* out) {
  for (std::uint32_t offset = 0; offset < size; offset += kComparedBlock) {
    const std::uint64_t bytes = ~(equal_of_32(a + offset, b + offset) |
                                  equal_of_32(a + offset + 32, b + offset + 32) << 32U);
    *out = {offset, bytes};
    out += bytes != 0 ? 1 : 0;
  }
  return out;
}
#endif

auto comparison_for([[maybe_unused]] Instructions instructions) {
#ifdef __x86_64__
  if (allows_avx2(instructions)) {
    return compare_with_avx2;
  }
#endif
  return compare_portably;
}

}  // namespace

std::span<const Difference> compare(ByteView a, ByteView b, std::vector<Difference>& scratch,
                                    Instructions instructions) {
  const auto whole = static_cast<std::uint32_t>(a.size() - a.size() % kComparedBlock);
  scratch.resize(std::max<std::size_t>(scratch.size(), whole / kComparedBlock + 1));
  Difference* end = comparison_for(instructions)(a.data(), b.data(), whole, scratch.data());

  std::array<std::byte, kComparedBlock> rest_of_a{};
  std::array<std::byte, kComparedBlock> rest_of_b{};
  std::ranges::copy(a.subspan(whole), rest_of_a.begin());
  std::ranges::copy(b.subspan(whole), rest_of_b.begin());
  if (const std::uint64_t bytes = differing_bytes(rest_of_a.data(), rest_of_b.data()); bytes != 0) {
    *end++ = {whole, bytes};
  }
  return {scratch.data(), end};
}

}  // namespace ckptdb::engine
