#pragma once

// Copies with non-temporal stores, which bypass the processor's caches and so need not first read
// what they replace. Another thread may read a copy only after finish_streaming().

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

}  // namespace ckptdb::engine
