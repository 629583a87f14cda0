// This file alone is compiled for AVX2. So it uses no inline function of the standard library,
// whose copy from here the linker might give to every other file.

#ifdef CKPTDB_XXHASH_AVX2

#include "codec/hash_avx2.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ckptdb::engine::avx2 {

void hash(const void* bytes, std::size_t size, std::uint64_t& low, std::uint64_t& high) {
  const XXH128_hash_t result = XXH3_128bits(bytes, size);
  low = result.low64;
  high = result.high64;
}

void update(void* state, const void* bytes, std::size_t size) {
  XXH3_128bits_update(static_cast<XXH3_state_t*>(state), bytes, size);
}

}  // namespace ckptdb::engine::avx2

#endif
