#include "codec/hash.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#define XXH_STATIC_LINKING_ONLY
#ifdef CKPTDB_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>  // Redirects the calls below to the widest vectors at hand.
#else
#include <xxhash.h>
#endif

#include "codec/hash_avx2.hpp"
#include "codec/stream_copy.hpp"

namespace ckptdb::engine {
namespace {

// xxHash picks its implementation on first use, without a lock; make that before any thread starts.
[[maybe_unused]] const Hash kDispatched = hash_of({});

void update(XXH3_state_t& state, std::span<const std::byte> bytes) {
#ifdef CKPTDB_XXHASH_AVX2
  if (__builtin_cpu_supports("avx2")) {
    avx2::update(&state, bytes.data(), bytes.size());
    return;
  }
#endif
  XXH3_128bits_update(&state, bytes.data(), bytes.size());
}

}  // namespace

Hash hash_of(std::span<const std::byte> bytes) {
#ifdef CKPTDB_XXHASH_AVX2
  if (Hash wide; __builtin_cpu_supports("avx2")) {
    avx2::hash(bytes.data(), bytes.size(), wide.low, wide.high);
    return wide;
  }
#endif
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

Hash hash_of_zeros(std::size_t size) {
  thread_local std::pair<std::size_t, Hash> last{0, hash_of({})};
  if (last.first != size) {
    last = {size, hash_of(std::vector<std::byte>(size))};
  }
  return last.second;
}

Hash hash_and_stream(std::span<const std::byte> bytes, std::byte* to) {
  // Short turns, so that the stores of one drain while the next is hashed.
  constexpr std::size_t kTurn = 2048;
  const std::size_t to_boundary = -reinterpret_cast<std::uintptr_t>(to) % kCacheLine;
  const std::size_t head = std::min(bytes.size(), to_boundary);
  const std::size_t tail = bytes.size() - (bytes.size() - head) % kCacheLine;

  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_128bits_reset(&state);
  std::size_t streamed = head;
  for (std::size_t at = 0; at < bytes.size(); at += kTurn) {
    update(state, bytes.subspan(at, std::min(kTurn, bytes.size() - at)));
    const std::size_t count = std::min(kTurn, tail - streamed);
    stream_lines(bytes.subspan(streamed, count), to + streamed);
    streamed += count;
  }
  finish_streaming();
  std::ranges::copy(bytes.first(head), to);
  std::ranges::copy(bytes.subspan(tail), to + tail);
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return {hash.low64, hash.high64};
}

}  // namespace ckptdb::engine
