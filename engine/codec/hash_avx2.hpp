#pragma once

// xxHash compiled for AVX2, for an x86 build of that library which cannot choose its instructions
// at run time, as conda-forge's cannot. Call these only on a processor that has AVX2.

#include <cstddef>
#include <cstdint>

namespace ckptdb::engine::avx2 {

/// As XXH3_128bits.
void hash(const void* bytes, std::size_t size, std::uint64_t& low, std::uint64_t& high);

/// As XXH3_128bits_update. `state` is an XXH3_state_t.
void update(void* state, const void* bytes, std::size_t size);

}  // namespace ckptdb::engine::avx2
