#pragma once

#include <cstddef>
#include <span>

#ifdef __SSE2__
#include <emmintrin.h>
#else
#include <cstring>
#endif

// Stores that go past the processor's caches, and so need not first read what they replace.
namespace ckptdb::engine {

inline constexpr std::size_t kCacheLine = 64;

#ifdef __SSE2__
/// `to` starts a cache line and `bytes` is whole lines.
inline void stream_lines(std::span<const std::byte> bytes, std::byte* to) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes.data() + at)));
  }
}
/// Before another thread may read what was streamed.
inline void finish_streaming() { _mm_sfence(); }
#else
inline void stream_lines(std::span<const std::byte> bytes, std::byte* to) {
  std::memcpy(to, bytes.data(), bytes.size());
}
inline void finish_streaming() {}
#endif

}  // namespace ckptdb::engine
