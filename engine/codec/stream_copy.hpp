#pragma once

// Copies with non-temporal stores, which bypass the processor's caches and so need not first read
// what they replace. Another thread may read a copy only after finish_streaming().

#include <algorithm>
#include <cstdint>

#include "codec/vector_loops.hpp"

namespace ckptdb::engine {

inline constexpr std::size_t kCacheLine = 64;

/// `to` starts a cache line and `bytes` is whole lines.
inline void stream_lines(ByteView bytes, std::byte* to) {
  if (const std::size_t done = vector_loops().stream(bytes, to); done < bytes.size()) {
    std::memcpy(to + done, &bytes[done], bytes.size() - done);
  }
}

inline void finish_streaming() { vector_loops().finish_streaming(); }

/// As memcpy, for a copy that this thread will not read soon. Any thread may read it afterwards.
inline void stream_copy(ByteView bytes, std::byte* to) {
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(to) % kCacheLine == 0;
  const std::size_t lines = is_aligned ? bytes.size() / kCacheLine * kCacheLine : 0;
  std::ranges::copy(bytes.subspan(lines), to + lines);
  if (lines > 0) {
    stream_lines(bytes.first(lines), to);
    finish_streaming();
  }
}

}  // namespace ckptdb::engine
